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
      const auto gather = [&](const MatrixView& input) {
        const Tile dense{Tile::uninitialised(scratch, 1, rows * cols).data, rows, cols, cols};
        tile::load(dense, input.block(row, col, rows, cols));
        return dense.data;
      };
      const Tile result{Tile::uninitialised(scratch, 1, rows * cols).data, rows, cols, cols};
      map_row(result.data, rows * cols, function, gather(inputs)...);
      tile::store(out.block(row, col, rows, cols), result);
    }
  }
}

}  // namespace detail

// out = function(inputs...), a vector at a time and on all threads. The tensors have the same number of rows of the
// same length, and any float types and strides. Long rows are fastest.
template <class Function, class... Tensors>
void map_elements(const TensorView& out, Function function, const Tensors&... inputs) {
  const Index length = out.row_length();
  if (length == 0) return;

  const auto map_block = [&](Range rows, Range cols) {
    const auto map_run = [&](const MatrixView& to, const auto&... from) {
      if (!(streams_well(to) && ... && streams_well(from))) {
        return detail::map_staged(to.col_range(cols), function, from.col_range(cols)...);
      }
      for (Index row = 0; row < to.rows; ++row) {
        detail::map_streams(RowStream(to.col_range(cols), row), cols.size(), function,
                            RowStream(from.col_range(cols), row)...);
      }
    };
    for_each_row_run(rows, map_run, out, inputs...);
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

}  // namespace tegula::TEGULA_ISA
