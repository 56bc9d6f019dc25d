#pragma once

// Single draws, in double precision. Parameters must be valid, or a rejection loop might never end.

#include "sampling/distributions/philox.h"

namespace tegula {

// The uniform numbers that belong to one place in a result. None is 0 or 1.
class Uniforms {
 public:
  Uniforms() = default;
  Uniforms(std::uint64_t seed, Distribution distribution, Index place)
      : seed_(seed),
        distribution_(distribution),
        place_(place),
        used_(0),
        words_(random_words(seed, distribution, place, 0)) {}

  double next() { return (word() + 0.5) * 0x1p-32; }

  // With 52 bits, to choose among many outcomes.
  double next_fine() {
    const double high = word();
    return (high + ((word() >> 12) + 0.5) * 0x1p-20) * 0x1p-32;
  }

 private:
  std::uint32_t word() {
    if (used_ % 4 == 0 && used_ > 0) words_ = random_words(seed_, distribution_, place_, used_ / 4);
    return words_[used_++ % 4];
  }

  std::uint64_t seed_;
  Distribution distribution_;
  Index place_;
  std::uint32_t used_;
  Words words_;
};

// A gamma draw is base * exp(log_factor). For a small shape that may underflow even a double.
struct GammaDraw {
  double base;
  double log_factor;
};

GammaDraw gamma_variate(Uniforms& uniforms, double shape);
double poisson_variate(Uniforms& uniforms, double mean);
double binomial_variate(Uniforms& uniforms, double count, double chance);

}  // namespace tegula
