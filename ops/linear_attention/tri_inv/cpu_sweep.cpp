// Substitution. Row i of X = (I + M)^-1 is e(i) minus the sum of M(i, k) X(k) over the rows k that are already known:
// those above it in a lower triangle, and those below it in an upper one. Rows are found a block at a time. What
// earlier blocks contribute is a matrix product, and the block's own triangle is swept in registers. No inverse of a
// block is ever a factor, so the rounding errors are those of plain substitution.

#include <array>

#include "linear_attention/tri_inv/cpu_methods.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

// Sweeps the triangle `m` through one vector of columns of x: downwards if Step is 1, and upwards if it is -1.
// On the diagonal, the columns are those of the first pivots. Elsewhere x holds what earlier blocks contribute.
template <int Step, bool OnDiagonal>
void sweep_vector(float* x, Index x_stride, const float* m, Index m_stride, Index height) {
  // The turn at which each lane's column is the pivot.
  F32 turns = simd::lane_numbers();
  if constexpr (Step < 0) {
    turns = static_cast<float>((height - 1) % kLanes) - turns;
    x += (height - 1) * x_stride;
    m += (height - 1) * (m_stride + 1);
  }
  std::array<F32, kBlock> known;
  TEGULA_UNROLL for (Index row = 0; row < kBlock; ++row) {
    if (row == height) break;
    F32 value = OnDiagonal ? F32{} : F32{} - simd::load(x + Step * row * x_stride);
    TEGULA_UNROLL for (Index pivot = 0; pivot < row; ++pivot) {
      value = simd::fma(simd::broadcast(m[Step * (row * m_stride + pivot)]), -known[pivot], value);
    }
    if (OnDiagonal && row < kLanes) {
      const auto turn = static_cast<float>(row);
      value = turns < turn ? value : (turns == turn ? simd::broadcast(1) : F32{});
    }
    simd::store(x + Step * row * x_stride, known[row] = value);
  }
}

// The rows of [count, n, n] matrices, laid end to end if their strides allow it: function(first element, elements).
template <class Function>
void for_each_run(const TensorView& tensor, Range matrices, Function function) {
  const Index n = tensor.sizes[2];
  const Index length = tensor.strides[1] == n * tensor.strides[2] ? n * n : n;
  for (Index first = 0; first < n * n; first += length) {
    MatrixView run = tensor.select(1, first / n).matrix().row_range(matrices).transposed();
    run.rows = length;
    function(Range{first, first + length}, run);
  }
}

}  // namespace

void invert_block(const Tile& x, const MatrixView& m, bool upper) {
  const auto* weights = static_cast<const float*>(m.data);
  for (Index col = 0; col < m.rows; col += kLanes) {
    const Tile columns = x.col_range({col, col + kLanes});
    if (upper) {
      const Index end = std::min(m.rows, col + kLanes);
      sweep_vector<-1, true>(columns.data, x.stride, weights, m.row_stride, end);
      clear_tile(columns.row_range({end, m.rows}));
    } else {
      clear_tile(columns.row_range({0, col}));
      sweep_vector<1, true>(columns[col], x.stride, weights + col * (m.row_stride + 1), m.row_stride, m.rows - col);
    }
  }
}

Sweep::Sweep(Scratch& scratch, Index n, Index width, bool upper)
    : upper_(upper),
      // A step is the sweep of one vector through one block.
      rows_fetched_per_step_(ceil_div(Index{2} * kLanes, ceil_div(n, kBlock) + 1)),
      strip_(Tile::uninitialised(scratch, n, width)),
      converted_(Tile::uninitialised(scratch, kBlock, n + Tile::kPadding)) {}

void Sweep::invert(const MatrixView& out, const MatrixView& m, Range cols, Lookahead next) const {
  const Index n = m.rows;
  const bool out_is_a_tile =
      out.dtype == DType::f32 && out.col_stride == 1 && out.row_stride == cols.size() && n % kLanes == 0;
  const Tile x = out_is_a_tile ? Tile{static_cast<float*>(out.data), n, n, n} : strip_.corner(n, cols.size());
  const Index blocks = ceil_div(n, kBlock);
  for (Index turn = 0; turn < blocks; ++turn) {
    const Range rows = piece({0, n}, (upper_ ? blocks - 1 - turn : turn) * kBlock, kBlock);
    solve_rows(x, m, rows, cols, next);
    if (!out_is_a_tile) tile::store(out.row_range(rows).col_range(cols), x.row_range(rows));
  }
}

// x holds the columns `cols` of the inverse.
void Sweep::solve_rows(const Tile& x, const MatrixView& m, Range rows, Range cols, Lookahead& next) const {
  const auto block_of_x = [&](Range height, Range width) { return x.row_range(height).col_range(within(cols, width)); };
  const Range left = overlap(cols, {0, rows.begin});
  const Range right = overlap(cols, {rows.end, m.cols});
  const Range dense = upper_ ? right : left;
  const Range zero = upper_ ? left : right;
  if (zero.size() > 0) clear_tile(block_of_x(rows, zero));
  if (zero.size() == cols.size()) return;

  MatrixView weights = m.row_range(rows);
  if (m.dtype != DType::f32 || m.col_stride != 1) {
    const Range needed = upper_ ? Range{rows.begin, cols.end} : Range{cols.begin, rows.end};
    tile::load(converted_.col_range(needed), weights.col_range(needed));
    weights = converted_.corner(rows.size(), m.cols);
  }
  const MatrixView triangle = weights.col_range(rows);
  next.fetch(rows_fetched_per_step_ * (kBlock / kLanes));
  if (overlap(rows, cols).size() > 0) invert_block(block_of_x(rows, rows), triangle, upper_);

  const auto sweep = upper_ ? sweep_vector<-1, false> : sweep_vector<1, false>;
  for (Index col = dense.begin; col < dense.end; col += kGroup) {
    const Range group = piece(dense, col, kGroup);
    const Range known = upper_ ? Range{rows.end, group.end} : Range{group.begin, rows.begin};
    const Tile sums = block_of_x(rows, group);
    tile::mma(sums, weights.col_range(known), block_of_x(known, group));
    for (Index lane = 0; lane < sums.cols; lane += kLanes) {
      next.fetch(rows_fetched_per_step_);
      sweep(sums.data + lane, sums.stride, static_cast<const float*>(triangle.data), triangle.row_stride, sums.rows);
    }
  }
}

void sweep_side_by_side(const TensorView& out, const TensorView& m, Range matrices, bool upper) {
  const Index n = m.sizes[2];
  constexpr Index kVectors = 4;
  constexpr Index kWidth = kVectors * kLanes;
  Scratch scratch;
  const Tile elements = Tile::zeros(scratch, n * n, kWidth);
  const auto at = [&](Index row, Index col) { return elements[upper ? col * n + row : row * n + col]; };

  for (Index first = matrices.begin; first < matrices.end; first += kWidth) {
    const Range some = piece(matrices, first, kWidth);
    for_each_run(m, some, [&](Range run, const MatrixView& from) { tile::load(elements.row_range(run), from); });
    // In place: an element of M is last needed for the element of X that replaces it.
    for (Index row = 0; row < n; ++row) {
      for (Index col = 0; col < row; ++col) {
        std::array<F32, kVectors> sums;
        TEGULA_UNROLL for (Index vector = 0; vector < kVectors; ++vector) {
          sums[vector] = F32{} - simd::load(at(row, col) + vector * kLanes);
        }
        for (Index pivot = col + 1; pivot < row; ++pivot) {
          TEGULA_UNROLL for (Index vector = 0; vector < kVectors; ++vector) {
            const F32 weight = simd::load(at(row, pivot) + vector * kLanes);
            sums[vector] = simd::fma(weight, -simd::load(at(pivot, col) + vector * kLanes), sums[vector]);
          }
        }
        TEGULA_UNROLL for (Index vector = 0; vector < kVectors; ++vector) {
          simd::store(at(row, col) + vector * kLanes, sums[vector]);
          simd::store(at(col, row) + vector * kLanes, F32{});
        }
      }
      std::fill_n(at(row, row), kWidth, 1.0f);
    }
    for_each_run(out, some, [&](Range run, const MatrixView& to) { tile::store(to, elements.row_range(run)); });
  }
}

}  // namespace tegula::TEGULA_ISA
