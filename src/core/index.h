#pragma once

#include <cstdint>

namespace tegula {

// Every size, stride and offset. Strides count elements.
using Index = std::int64_t;

inline constexpr Index kCacheLine = 64;  // bytes

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index multiple) { return ceil_div(value, multiple) * multiple; }

struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
};

// One of `parts` nearly equal pieces of [0, total), cut at multiples of `unit`.
constexpr Range share(Index total, Index parts, Index part, Index unit = 1) {
  const Index units = ceil_div(total, unit);
  const Index begin = units * part / parts * unit;
  const Index end = units * (part + 1) / parts * unit;
  return {begin, end < total ? end : total};
}

}  // namespace tegula
