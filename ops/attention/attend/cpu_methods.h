#pragma once

// The two ways of taking rows through their keys. Both keep a running softmax, and hold kKeysAtOnce scores of a row.

#include "attention/attend/group.h"
#include "simd/math.h"

namespace tegula::TEGULA_ISA {

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

// For each row, over some keys: the greatest score, the sum of exp(score - peak), and the values with those weights.
struct SoftmaxSums {
  Tile values;
  float* peaks;
  float* weights;

  static SoftmaxSums uninitialised(Scratch& scratch, Index rows, Index width) {
    return {Tile::uninitialised(scratch, rows, width), scratch.take<float>(rows), scratch.take<float>(rows)};
  }
  SoftmaxSums row_range(Range rows) const { return {values.row_range(rows), peaks + rows.begin, weights + rows.begin}; }
};

// What is taken off the scores before exp. A row that has seen no key yet must not give NaN.
TEGULA_INLINE simd::F32 shift_for(simd::F32 peak) { return peak == kHidden ? simd::F32{} : peak; }

// The widest micro-kernel's columns, or else an odd number of cache lines.
inline constexpr Index kStrip = simd::kLanes == 16 ? 64 : 48;
inline constexpr Index kFewRows = 16;

// For a prompt, which is limited by arithmetic.
void attend_in_strips(const SoftmaxSums& sums, const Group& group, Range rows, Range keys);
// For decoding, which is limited by reading the keys and values.
void attend_with_few_rows(const SoftmaxSums& sums, const Group& group, Range rows, Range keys);

}  // namespace tegula::TEGULA_ISA
