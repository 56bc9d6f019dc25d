#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "geometry/rows.h"

namespace tegula::geometry {

using Position = std::array<float, 3>;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Point {
  Position at;
  std::int32_t index;
};

TEGULA_INLINE Position position_of(const FloatRows& xyz, Index row) { return {xyz(row, 0), xyz(row, 1), xyz(row, 2)}; }

TEGULA_INLINE bool is_finite(const Position& at) {
  return std::isfinite(at[0]) && std::isfinite(at[1]) && std::isfinite(at[2]);
}

// Writes the finite points among `rows` in an order that keeps neighbours close, and returns how many there are.
Index sort_in_space(Point* sorted, const FloatRows& xyz, Range rows);
// The same, in their own order.
Index copy_finite(Point* copies, const FloatRows& xyz, Range rows);

}  // namespace tegula::geometry
