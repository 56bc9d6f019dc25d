#pragma once

// The ways to invert one matrix. `m` and `out` are square, of any float types and strides.

#include <algorithm>

#include "linear_attention/tri_inv/kernel.h"
#include "simd/vector.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

// The side of the diagonal blocks, which substitution solves in registers.
inline constexpr Index kBlock = Tile::kPadding;
// Products take this many columns at a time: enough to keep the micro-kernel busy, and few enough to hug the diagonal.
inline constexpr Index kGroup = std::max<Index>(kBlock, Index{2} * simd::kLanes);

constexpr Range overlap(Range a, Range b) {
  const Index begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

// The piece of `range` that starts at `begin`.
constexpr Range piece(Range range, Index begin, Index most) { return {begin, std::min(range.end, begin + most)}; }

TEGULA_INLINE simd::F32 lane_numbers() {
  simd::F32 lanes{};
  for (int lane = 0; lane < simd::kLanes; ++lane) lanes[lane] = static_cast<float>(lane);
  return lanes;
}

// Inverts a block of at most kBlock rows into the top left corner of x. `m` is fp32 with dense rows.
void invert_block(const Tile& x, const MatrixView& m, bool upper);

// Substitution, for strips of at most `width` columns of the inverse. Strips do not depend on each other.
class Sweep {
 public:
  Sweep(Scratch& scratch, Index n, Index width, bool upper);

  // `cols` starts at a multiple of kBlock. `next` will be inverted after this, and is fetched meanwhile.
  void invert(const MatrixView& out, const MatrixView& m, Range cols, const MatrixView& next = {}) const;

 private:
  void solve_rows(const Tile& x, const MatrixView& m, Range rows, Range cols) const;

  bool upper_;
  Tile strip_;
  Tile converted_;
};

// Substitution for many matrices smaller than a block, one in each lane. The views are [count, n, n].
void sweep_side_by_side(const TensorView& out, const TensorView& m, Range matrices, bool upper);

// The methods that are made of matrix products. Outside a task, large products use all threads.
void invert_by_products(const MatrixView& out, const MatrixView& m, const TriInvParams& params);
void find_gradient(const MatrixView& d_m, const MatrixView& m, const MatrixView& d_out, bool upper);

}  // namespace tegula::TEGULA_ISA
