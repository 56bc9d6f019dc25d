#include <algorithm>

#include "indexing/rearrange/kernel.h"
#include "indexing/rearrange/rows.h"
#include "tile/rows.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {

void nested_binary_op(const NestedBinaryParams& params) {
  const Segments segments = Segments::from_offsets("nested_binary_op", params.offsets, params.values.sizes[0]);
  const Index width = params.values.row_length();
  const auto combine = [multiplies = params.multiplies](simd::F32 x, simd::F32 y) {
    return multiplies ? x * y : x + y;
  };
  segments.for_each_piece(width, [&](Index segment, Range rows) {
    const MatrixView values = params.values.matrix().row_range(segments[segment]).row_range(rows);
    const MatrixView out = params.out.matrix().row_range(segments[segment]).row_range(rows);
    const MatrixView dense = params.dense.select(0, segment).matrix();
    if (streams_well(values) && streams_well(dense)) {
      for (Index row = 0; row < out.rows; ++row) {
        const RowStream from(values, row), other(dense, 0), to(out, row);
        for (Index col = 0; col < width; col += kPacketLength) {
          to.store(col, map_packets(combine, from.load(col), other.load(col)));
        }
      }
      return;
    }

    constexpr Index kBlockElements = 4096;
    Scratch scratch;
    const Tile other = Tile::zeros(scratch, 1, width);
    const Tile block = Tile::zeros(scratch, std::min(out.rows, ceil_div(kBlockElements, other.stride)), width);
    tile::load(other, dense);
    for (Index first = 0; first < out.rows; first += block.rows) {
      const Range some{first, std::min(out.rows, first + block.rows)};
      tile::load(block, values.row_range(some));
      for (Index row = 0; row < some.size(); ++row) map_row(block[row], width, combine, block[row], other.data);
      tile::store(out.row_range(some), block);
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(nested_binary_op);
