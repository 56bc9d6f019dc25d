#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/index.h"
#include "cuda/instructions.cuh"

namespace tegula::cuda {

// A GPU has no instruction that divides. A launcher prepares this, so that its kernel can multiply instead, by the
// method of Granlund and Montgomery. It is exact for every Index from 0 up.
class Divisor {
 public:
  struct Result {
    Index quotient, remainder;
  };

  Divisor() = default;
  // The size of an empty dimension, which no thread divides by, is taken for 1.
  explicit Divisor(Index value)
      : value_(std::max<Index>(value, 1)),
        shift_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value_ - 1)))),
        multiplier_(static_cast<std::uint64_t>((((__uint128_t{1} << shift_) - value_) << 64) / value_) + 1) {}

  TEGULA_DEVICE Result divide(Index dividend) const {
    const auto bits = static_cast<std::uint64_t>(dividend);
    const auto high = static_cast<std::uint64_t>(__uint128_t{bits} * multiplier_ >> 64);
    const auto quotient = static_cast<Index>((high + bits) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  Index value_ = 1;
  int shift_ = 0;
  std::uint64_t multiplier_ = 1;
};

}  // namespace tegula::cuda
