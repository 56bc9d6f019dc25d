#pragma once

#include <algorithm>
#include <array>

#include "core/executor.h"
#include "tile/rows.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {

namespace detail {

template <class Function, class... Streams>
TEGULA_INLINE void map_streams(const RowStream out, Index length, Function function, const Streams... inputs) {
  // Far enough to cover the latency of main memory.
  constexpr Index kLookAhead = 1024;
  for (Index col = 0; col < length; col += kPacketLength) {
    (inputs.prefetch(col + kLookAhead), ...);
    out.store(col, map_packets(function, inputs.load(col)...));
  }
}

// Whether a block is already whole vectors of dense floats.
inline bool is_ready(const MatrixView& block) {
  return block.dtype == DType::f32 && block.rows == 1 && block.col_stride == 1 && block.cols % simd::kLanes == 0;
}

inline const float* gathered(Scratch& scratch, const MatrixView& block) {
  if (is_ready(block)) return static_cast<const float*>(block.data);
  const Tile dense{Tile::uninitialised(scratch, 1, block.rows * block.cols).data, block.rows, block.cols, block.cols};
  const bool is_one_number = block.rows == 1 && block.col_stride == 0;
  const Index cols = is_one_number ? 1 : block.cols;
  tile::load({dense.data, block.rows, cols, cols}, block.col_range({0, cols}));
  if (is_one_number) std::fill_n(dense.data + 1, block.cols - 1, *dense.data);
  return dense.data;
}

// Short or strided rows are gathered a block at a time, end to end, so that they still fill vectors.
template <class Function, class... Matrices>
void map_staged(const MatrixView& out, Function function, const Matrices&... inputs) {
  constexpr Index kBlockElements = 2048;
  const Index width = std::min(out.cols, kBlockElements / std::min(out.rows, Tile::kPadding));
  const Index height = kBlockElements / width;
  for (Index row = 0; row < out.rows; row += height) {
    for (Index col = 0; col < out.cols; col += width) {
      const Index rows = std::min(height, out.rows - row);
      const Index cols = std::min(width, out.cols - col);
      Scratch scratch;
      const MatrixView to = out.block(row, col, rows, cols);
      const Tile result{is_ready(to) ? static_cast<float*>(to.data) : Tile::uninitialised(scratch, 1, rows * cols).data,
                        rows, cols, cols};
      function(result.data, rows * cols, gathered(scratch, inputs.block(row, col, rows, cols))...);
      if (!is_ready(to)) tile::store(to, result);
    }
  }
}

// Calls function(out, inputs...) on all threads, with blocks that are each evenly spaced.
template <class Function, class... Tensors>
void share_elements(const TensorView& out, Function function, const Tensors&... inputs) {
  const Index length = out.row_length();
  if (length == 0) return;

  const auto map_block = [&](Range rows, Range cols) {
    for_each_row_run(rows, [&](const auto&... matrices) { function(matrices.col_range(cols)...); }, out, inputs...);
  };

  // Rows are cut only when they are too few to share out.
  const Index pieces = out.row_count() >= Index{8} * thread_count() ? 1 : ceil_div(length, kElementsWorthATask);
  parallel_ranges(out.row_count() * pieces, kElementsWorthATask / (length / pieces), [&](Range task) {
    if (pieces == 1) return map_block(task, {0, length});
    for (Index piece = task.begin; piece < task.end; ++piece) {
      map_block({piece / pieces, piece / pieces + 1}, share(length, pieces, piece % pieces, kPacketLength));
    }
  });
}

}  // namespace detail

// out = function(inputs...), a vector at a time and on all threads. The tensors have the same number of rows of the
// same length, and any float types and strides. Long rows are fastest.
template <class Function, class... Tensors>
void map_elements(const TensorView& out, Function function, const Tensors&... inputs) {
  const auto map_dense = [&](float* to, Index count, const auto*... from) { map_row(to, count, function, from...); };
  const auto map_run = [&](const MatrixView& to, const auto&... from) {
    if (!(streams_well(to) && ... && streams_well(from))) return detail::map_staged(to, map_dense, from...);
    for (Index row = 0; row < to.rows; ++row) {
      detail::map_streams(RowStream(to, row), to.cols, function, RowStream(from, row)...);
    }
  };
  detail::share_elements(out, map_run, inputs...);
}

// The same for a function(out, count, inputs...) of dense floats, which have room for whole vectors.
template <class Function, class... Tensors>
void map_blocks(const TensorView& out, Function function, const Tensors&... inputs) {
  const auto map_run = [&](const MatrixView& to, const auto&... from) { detail::map_staged(to, function, from...); };
  detail::share_elements(out, map_run, inputs...);
}

}  // namespace tegula::TEGULA_ISA
