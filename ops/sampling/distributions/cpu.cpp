// The distributions that are a formula of one or two uniform numbers.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/executor.h"
#include "sampling/distributions/philox.h"
#include "simd/math.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::I32;

constexpr Index kBlock = 1024;
using Block = std::array<std::uint32_t, kBlock>;

// Element i takes word i % 4 of place i / 4. The compiler vectorises this loop.
void generate(Block& words, const FillParams& params, Range elements, std::uint32_t turn) {
  const std::uint64_t seed = params.seed;
  const Distribution distribution = params.distribution;
  const Index first = elements.begin / 4, places = round_up(elements.size(), Tile::kPadding) / 4;
  for (Index place = 0; place < places; ++place) {
    const Words four = random_words(seed, distribution, first + place, turn);
    TEGULA_UNROLL for (Index word = 0; word < 4; ++word) words[4 * place + word] = four[word];
  }
}

// A uniform number, as its distance from the nearer of 0 and 1. Both tails then keep all 31 bits.
struct Uniform {
  F32 distance;
  I32 is_high;

  explicit Uniform(const std::uint32_t* words) {
    const auto bits = simd::load<I32>(words);
    distance = (__builtin_convertvector(bits & 0x7fffffff, F32) + 0.5f) * 0x1p-32f;
    is_high = bits < 0;
  }

  // -log(u)
  F32 exponential() const {
    const F32 rounded = 1.0f - distance;
    const F32 lost = is_high ? (distance - (1.0f - rounded)) / rounded : F32{};
    return lost - simd::log(is_high ? rounded : distance);
  }

  F32 with_side(F32 x) const { return is_high ? x : -x; }
};

// sin(pi x) for x in [0, 1/2], by Taylor's series.
F32 sin_pi(F32 x) {
  const F32 angle = x * std::numbers::pi_v<float>, square = angle * angle;
  F32 sum = simd::broadcast(1.0f);
  TEGULA_UNROLL for (int power = 13; power > 1; power -= 2) {
    sum = simd::fma(square * (-1.0f / static_cast<float>(power * (power - 1))), sum, simd::broadcast(1.0f));
  }
  return angle * sum;
}

// For positive x.
F32 round_up_to_whole(F32 x) {
  const F32 nearest = x < 0x1p23f ? (x + 0x1p23f) - 0x1p23f : x;
  return nearest < x ? nearest + 1.0f : nearest;
}

template <int Uniforms, class Formula>
void fill(const FillParams& params, Formula formula) {
  const Index total = params.out.sizes[0];
  parallel_ranges(ceil_div(total, kBlock), 2, [&](Range blocks) {
    alignas(kCacheLine) std::array<Block, Uniforms> words;
    alignas(kCacheLine) std::array<float, kBlock> draws;
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const Range elements{block * kBlock, std::min(total, (block + 1) * kBlock)};
      for (int turn = 0; turn < Uniforms; ++turn) generate(words[turn], params, elements, turn);
      for (Index at = 0; at < elements.size(); at += simd::kLanes) {
        simd::store(&draws[at], formula(Uniform(&words.front()[at]), Uniform(&words.back()[at])));
      }
      tile::store(params.out.matrix().col_range(elements), {draws.data(), 1, kBlock, kBlock});
    }
  });
}

}  // namespace

void fill_with_draws(const FillParams& params) {
  const auto first = static_cast<float>(params.first), second = static_cast<float>(params.second);
  if (params.distribution == Distribution::cauchy) {
    fill<1>(params, [=](Uniform u, Uniform) {
      return first + second * u.with_side(sin_pi(0.5f - u.distance) / sin_pi(u.distance));
    });
  } else if (params.distribution == Distribution::log_normal) {
    // Box and Muller's method.
    fill<2>(params, [=](Uniform radius, Uniform angle) {
      const F32 normal = simd::sqrt(2.0f * radius.exponential()) * angle.with_side(sin_pi(angle.distance));
      return simd::exp(first + second * normal);
    });
  } else {
    // A geometric draw is an exponential one, rounded up.
    const bool is_whole = params.distribution == Distribution::geometric;
    const auto mean = static_cast<float>(1 / (is_whole ? -std::log1p(-params.first) : params.first));
    fill<1>(params, [=](Uniform u, Uniform) {
      const F32 wait = u.exponential() * mean;
      return is_whole ? simd::max(simd::broadcast(1.0f), round_up_to_whole(wait)) : wait;
    });
  }
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(fill_with_draws);
