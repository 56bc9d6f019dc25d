#include <algorithm>

#include "activation/swiglu/kernel.h"
#include "core/executor.h"
#include "simd/math.h"
#include "tile/rows.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

void swiglu(const SwigluParams& params) {
  const Index row_count = params.out.row_count();
  const Index length = params.out.row_length();
  if (length == 0) return;
  // A block is several short rows, or part of a long one.
  const Index width = std::min(length, Tile::kStreamingElements);
  const Index height = Tile::kStreamingElements / width;
  const Index blocks_across = ceil_div(length, width);

  parallel_ranges(ceil_div(row_count, height) * blocks_across, kElementsWorthATask / (height * width), [&](Range task) {
    Scratch scratch;
    // Rows lie end to end, so that short ones still fill vectors.
    const Tile gate{Tile::zeros(scratch, 1, height * width).data, height, width, width};
    const Tile up{Tile::zeros(scratch, 1, height * width).data, height, width, width};
    for (Index block = task.begin; block < task.end; ++block) {
      const Index row = block / blocks_across * height;
      const Index col = block % blocks_across * width;
      const Range rows{row, std::min(row_count, row + height)};
      const Range cols{col, std::min(length, col + width)};
      tile::load_rows(gate, params.gate, rows, cols);
      tile::load_rows(up, params.up, rows, cols);
      const auto gated = [](simd::F32 g, simd::F32 u) { return simd::silu(g) * u; };
      map_row(up.data, rows.size() * cols.size(), gated, gate.data, up.data);
      tile::store_rows(params.out, rows, cols, up);
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(swiglu);
