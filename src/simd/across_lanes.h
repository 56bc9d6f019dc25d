#pragma once

// One answer from all the lanes of a vector, or of a few.

#include <cstdint>

#include "simd/vector.h"

namespace tegula::TEGULA_ISA::simd {

// Leaves in every lane what choose(own, other) keeps of them all, such as the greatest.
template <int Distance = kLanes / 2, class Vector, class Choose>
TEGULA_INLINE Vector reduce(Vector x, Choose choose) {
  if constexpr (Distance == 0) {
    return x;
  } else {
    return reduce<Distance / 2>(choose(x, shuffle<detail::partner<Distance>>(x, x)), choose);
  }
}

// A bit for each of `Count` lanes. `test` compares the vector that starts at the lane that it is given.
template <int Count, class Test>
TEGULA_INLINE std::uint32_t lanes_where(Test test) {
  static_assert(Count <= 32);
  const U32 own_bit = 1 << __builtin_convertvector(lane_numbers(), U32);
  U32 bits{};
  TEGULA_UNROLL for (int lane = 0; lane < Count; lane += kLanes) bits |= test(lane) ? own_bit << lane : 0;
  return sum(bits);
}

}  // namespace tegula::TEGULA_ISA::simd
