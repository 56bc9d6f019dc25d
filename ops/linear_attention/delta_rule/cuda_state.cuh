#pragma once

// The recurrence itself, with the state in registers. A block's first warps each hold some columns with all their rows,
// so that sums over rows stay within a warp.

#include <array>

#include "linear_attention/delta_rule/cuda_token.cuh"

namespace tegula::cuda {

// A lane holds squares of 4 x 4, which move as vectors whichever axis of the state is the dense one.
template <int RowLanes, int Squares, int Warps = 4>
struct Layout {
  static constexpr int kRowLanes = RowLanes;
  static constexpr int kSquares = Squares;
  static constexpr int kWarps = Warps;
  static constexpr int kColumnLanes = kWarp / RowLanes;
  static constexpr int kRows = 4 * RowLanes * Squares;
  static constexpr int kColumns = 4 * kColumnLanes * Warps;
  using Input = Token<kRows, kColumns>;

  // In fours, and within the block.
  static TEGULA_DEVICE int row_of(int square) { return square * RowLanes + lane_index() / kColumnLanes; }
  static TEGULA_DEVICE int column() { return warp_index() * kColumnLanes + lane_index() % kColumnLanes; }
};

// Calls use(Layout{}), for the least that holds keys of this width.
template <class Use>
void with_layout(Index rows, Use use) {
  using Widest = Layout<16, 8>;
  static_assert(Widest::kRows == kWidestKey);
  if (rows <= 64) return use(Layout<4, 4>{});
  if (rows <= 128) return use(Layout<8, 4>{});
  return rows <= 256 ? use(Layout<8, 8>{}) : use(Widest{});
}

template <class L>
class State {
 public:
  TEGULA_DEVICE explicit State(const Task& task) : task_(task), column_(task.first_column + 4 * L::column()) {}

  TEGULA_DEVICE void read(const TensorView& view, DenseAxis axis) {
    if (axis == DenseAxis::columns) {
      for_each_line<false>(view, [&](Square& rows, int line, const Floats<4>& row) { rows[line] = row; });
    } else if (axis == DenseAxis::rows) {
      for_each_line<true>(view, [&](Square& rows, int line, const Floats<4>& stored) {
        const Floats<4> column = stored;
        TEGULA_UNROLL
        for (int row = 0; row < 4; ++row) rows[row][line] = column[row];
      });
    }
  }

  TEGULA_DEVICE void write(const TensorView& view, DenseAxis axis) {
    if (axis == DenseAxis::columns) {
      for_each_line<false>(view, [&](const Square& rows, int line, Floats<4>& row) { row = rows[line]; });
    } else if (axis == DenseAxis::rows) {
      for_each_line<true>(view, [&](const Square& rows, int line, Floats<4>& column) {
        column = {rows[0][line], rows[1][line], rows[2][line], rows[3][line]};
      });
    }
  }

  // Also stores the token's output.
  TEGULA_DEVICE void advance(const DeltaRuleParams& params, const typename L::Input& token, Index position) {
    if (params.gv) {
      const Floats<4> decay = token.column_decay[L::column()];
      for_each_entry(token.row_decay, [&](float& entry, float, int col) { entry *= decay[col]; });
    }
    for_each_entry(token.row_decay, [](float& entry, float decay, int) { entry *= decay; });
    Floats<4> update = project(token.key);
    const Floats<4> value = token.value[L::column()];
    const Floats<4> beta = token.beta[L::column()];
    TEGULA_UNROLL
    for (int col = 0; col < 4; ++col) update[col] = beta[col] * (value[col] - update[col]);
    for_each_entry(token.key, [&](float& entry, float key, int col) { entry += key * update[col]; });

    // Every lane has the sums for its four columns. The first four along the rows store one each.
    const Floats<4> out = project(token.query);
    const int col = lane_index() / L::kColumnLanes;
    const float own = col == 0 ? out[0] : col == 1 ? out[1] : col == 2 ? out[2] : out[3];
    const Index first = offset_of(params.out, task_.span.batch, 0, task_.head, column_ + col);
    if (col < 4 && column_ + col < params.out.sizes[3])
      store(params.out, first + position * params.out.strides[1], own);
  }

 private:
  using Square = std::array<Floats<4>, 4>;
  using PerRow = std::array<Floats<4>, L::kRows / 4>;

  // Calls visit(entry, its row's number, col).
  template <class Visit>
  TEGULA_DEVICE void for_each_entry(const PerRow& numbers, Visit visit) {
    TEGULA_UNROLL
    for (int square = 0; square < L::kSquares; ++square) {
      const Floats<4> own = numbers[L::row_of(square)];
      TEGULA_UNROLL
      for (int index = 0; index < 16; ++index) visit(squares_[square][index / 4][index % 4], own[index / 4], index % 4);
    }
  }

  TEGULA_DEVICE Floats<4> project(const PerRow& vector) {
    Floats<4> sums{};
    for_each_entry(vector, [&](float entry, float weight, int col) { sums[col] += weight * entry; });
    TEGULA_UNROLL
    for (float& sum : sums) sum = lanes_sum<L::kRowLanes, L::kColumnLanes>(sum);
    return sums;
  }

  // Calls visit(square, line, its place in memory) for the rows, or the columns, that start inside the view.
  template <bool Columns, class Visit>
  TEGULA_DEVICE void for_each_line(const TensorView& view, Visit visit) {
    float* corner =
        static_cast<float*>(view.data) + offset_of(view, task_.sequence, task_.head, 4 * L::row_of(0), column_);
    const int cols = static_cast<int>(std::min<Index>(view.sizes[3] - column_, 4));
    const int rows = cols > 0 ? static_cast<int>(view.sizes[2]) - 4 * L::row_of(0) : 0;
    TEGULA_UNROLL
    for (int square = 0; square < L::kSquares;
         ++square, corner = advanced(corner, 4 * L::kRowLanes * view.strides[2])) {
      float* place = corner;
      TEGULA_UNROLL
      for (int line = 0; line < 4; ++line, place = advanced(place, view.strides[Columns ? 3 : 2])) {
        if (square * 4 * L::kRowLanes + (Columns ? 0 : line) < rows && (!Columns || line < cols)) {
          visit(squares_[square], line, *reinterpret_cast<Floats<4>*>(place));
        }
      }
    }
  }

  const Task& task_;
  const Index column_;
  std::array<Square, L::kSquares> squares_{};
};

}  // namespace tegula::cuda
