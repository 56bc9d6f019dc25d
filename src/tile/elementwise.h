#pragma once

#include "core/executor.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {

namespace detail {

template <class Function, class... Streams>
TEGULA_INLINE void map_streams(const RowStream out, Range cols, Function function, const Streams... inputs) {
  // Far enough to cover the latency of main memory.
  constexpr Index kLookAhead = 1024;
  for (Index col = cols.begin; col < cols.end; col += kPacketLength) {
    (inputs.prefetch(col + kLookAhead), ...);
    out.store(col, map_packets(function, inputs.load(col)...));
  }
}

inline bool rows_lie_end_to_end(const TensorView& view) {
  return view.rank == 2 && view.strides[0] == view.sizes[1] * view.strides[1];
}

inline TensorView as_one_row(const TensorView& view) {
  return {view.data, view.dtype, 1, {view.sizes[0] * view.sizes[1]}, {view.strides[1]}};
}

}  // namespace detail

// out = function(inputs...), a vector at a time and on all threads. The tensors have the same number of rows of the
// same length, and any float types and strides.
template <class Function, class... Tensors>
void map_elements(const TensorView& out, Function function, const Tensors&... inputs) {
  using namespace detail;
  if (rows_lie_end_to_end(out) && (rows_lie_end_to_end(inputs) && ...)) {
    return map_elements(as_one_row(out), function, as_one_row(inputs)...);
  }
  const Index length = out.row_length();
  if (length == 0) return;

  // Rows are cut only when they are too few to share out.
  const Index pieces = out.row_count() >= Index{8} * thread_count() ? 1 : ceil_div(length, kElementsWorthATask);
  parallel_ranges(out.row_count() * pieces, kElementsWorthATask / (length / pieces), [&](Range task) {
    const auto map_block = [&](Range rows, Range cols) {
      const auto map_run = [&](const MatrixView& to, const auto&... from) {
        for (Index row = 0; row < to.rows; ++row)
          map_streams(RowStream(to, row), cols, function, RowStream(from, row)...);
      };
      for_each_row_run(rows, map_run, out, inputs...);
    };
    if (pieces == 1) return map_block(task, {0, length});
    for (Index piece = task.begin; piece < task.end; ++piece) {
      map_block({piece / pieces, piece / pieces + 1}, share(length, pieces, piece % pieces, kPacketLength));
    }
  });
}

}  // namespace tegula::TEGULA_ISA
