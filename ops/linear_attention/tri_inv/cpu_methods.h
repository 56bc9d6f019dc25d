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
// A strip of a large matrix is this wide: each element read from memory is then used often enough to hide the wait.
inline constexpr Index kStrip = 64;

constexpr Range overlap(Range a, Range b) {
  const Index begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

// The piece of `range` that starts at `begin`.
constexpr Range piece(Range range, Index begin, Index most) { return {begin, std::min(range.end, begin + most)}; }

// `inner`, counted from the start of `outer`.
constexpr Range within(Range outer, Range inner) { return {inner.begin - outer.begin, inner.end - outer.begin}; }

// Column by column, so that the compiler does not call memset for each short row.
TEGULA_INLINE void clear_tile(const Tile tile) {
  for (Index col = 0; col < tile.cols; col += simd::kLanes) {
    for (Index row = 0; row < tile.rows; ++row) simd::store(tile[row] + col, simd::F32{});
  }
}

// Inverts a block of at most kBlock rows into the top left corner of x. `m` is fp32 with dense rows.
void invert_block(const Tile& x, const MatrixView& m, bool upper);

// Asks the memory system for the matrix that comes next, and for the place of its inverse. That goes a few rows at a
// time, between steps of arithmetic, since a long burst of requests would stall. Unlike a Prefetcher, it leaves out
// the other triangle and takes each row with its result, which is measurably faster on small matrices.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const MatrixView& out, const MatrixView& m, bool upper)
      : out_(out), m_(m), rows_(m.col_stride == 1 ? m.rows : 0), upper_(upper) {}

  void fetch(Index count) {
    for (const Index end = std::min(rows_, row_ + count); row_ < end; ++row_) {
      out_.fetch(row_, {0, rows_});
      m_.fetch(row_, upper_ ? Range{row_ / kBlock * kBlock, rows_} : Range{0, row_});
    }
  }

 private:
  struct Lines {
    const void* data = nullptr;
    Index element_bytes = 0;
    Index row_bytes = 0;

    Lines() = default;
    explicit Lines(const MatrixView& matrix)
        : data(matrix.data), element_bytes(size_of(matrix.dtype)), row_bytes(matrix.row_stride * element_bytes) {}

    void fetch(Index row, Range cols) const {
      for (Index byte = cols.begin * element_bytes; byte < cols.end * element_bytes; byte += kCacheLine) {
        simd::prefetch(data, row * row_bytes + byte);
      }
    }
  };

  Lines out_;
  Lines m_;
  Index rows_ = 0;
  Index row_ = 0;
  bool upper_ = false;
};

// Substitution, for strips of at most `width` columns of the inverse. Strips do not depend on each other.
class Sweep {
 public:
  Sweep(Scratch& scratch, Index n, Index width, bool upper);

  // `cols` starts at a multiple of kBlock.
  void invert(const MatrixView& out, const MatrixView& m, Range cols, Lookahead next = {}) const;

 private:
  void solve_rows(const Tile& x, const MatrixView& m, Range rows, Range cols, Lookahead& next) const;

  bool upper_;
  Index rows_fetched_per_step_;
  Tile strip_;
  Tile converted_;
};

// Substitution for many matrices smaller than a block, one in each lane. The views are [count, n, n].
void sweep_side_by_side(const TensorView& out, const TensorView& m, Range matrices, bool upper);

// The methods that are made of matrix products. Outside a task, large products use all threads.
void invert_by_products(const MatrixView& out, const MatrixView& m, const TriInvParams& params, const Lookahead& next);
void find_gradient(const MatrixView& d_m, const MatrixView& m, const MatrixView& d_out, bool upper);

}  // namespace tegula::TEGULA_ISA
