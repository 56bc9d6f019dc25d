#pragma once

// Single conversions, for the paths that go lane by lane anyway.

#include <algorithm>
#include <cmath>

#include "triton/runtime/abi.h"

namespace tegula::triton {

struct FloatFormat {
  int exponent_bits, fraction_bits;
  enum class Top : std::uint8_t { infinity, one_nan, numbers } top;  // what the highest exponent holds

  static constexpr FloatFormat of(Scalar type) {
    if (type == Scalar::f8e4m3) return {4, 3, Top::one_nan};
    return {type == Scalar::bf16 ? 8 : 5, type == Scalar::bf16 ? 7 : type == Scalar::f16 ? 10 : 2, Top::infinity};
  }

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  unsigned sign() const { return 1U << (exponent_bits + fraction_bits); }
  unsigned infinity() const { return sign() - (1U << fraction_bits); }

  float decode(unsigned code) const {
    const unsigned size = code & (sign() - 1);
    const int exponent = std::max(static_cast<int>(size >> fraction_bits), 1);
    float value =
        std::ldexp(static_cast<float>(size - ((exponent - 1U) << fraction_bits)), exponent - bias() - fraction_bits);
    if (top == Top::infinity && size >= infinity()) value = size == infinity() ? INFINITY : NAN;
    if (top == Top::one_nan && size == sign() - 1) value = NAN;
    return (code & sign()) != 0 ? -value : value;
  }

  // To nearest even, for the formats that have infinities.
  unsigned encode(float value) const {
    const unsigned high_bit = std::signbit(value) ? sign() : 0;
    if (!std::isfinite(value)) return std::isnan(value) ? sign() - 1 : high_bit | infinity();
    const int exponent = std::max(value == 0 ? 0 : std::ilogb(value) + bias(), 1);
    const auto steps =
        static_cast<unsigned>(std::nearbyint(std::ldexp(std::abs(value), bias() + fraction_bits - exponent)));
    return high_bit | std::min(steps + ((exponent - 1U) << fraction_bits), infinity());
  }
};

}  // namespace tegula::triton
