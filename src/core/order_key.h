#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "core/api.h"

namespace tegula {

// An integer that sorts as the float does. Both zeros have one key, and every NaN has the largest.
using OrderKey = std::int32_t;

// Below the key of any float.
inline constexpr OrderKey kNoOrderKey = std::numeric_limits<OrderKey>::min();

TEGULA_INLINE OrderKey order_key(float value) {
  constexpr auto kInfinity = std::bit_cast<OrderKey>(std::numeric_limits<float>::infinity());
  const auto bits = std::bit_cast<OrderKey>(value);
  const OrderKey magnitude = bits & std::numeric_limits<OrderKey>::max();
  return magnitude > kInfinity ? kInfinity + 1 : (bits < 0 ? -magnitude : magnitude);
}

}  // namespace tegula
