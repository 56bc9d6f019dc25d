#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

#include "core/bounds.h"
#include "core/executor.h"
#include "core/portable.h"
#include "indexing/rearrange/kernel.h"
#include "indexing/rearrange/rows.h"

namespace tegula::portable {

void mirror_spectrum(const MirrorSpectrumParams& params) {
  constexpr std::uint64_t kSignOfImaginaryPart = std::uint64_t{1} << 63;
  const Index bins = params.out.sizes[1], width = params.out.sizes[2];
  if (width == 0) return;
  Segments::uniform(params.out.sizes[0], bins).for_each_piece(width, [&](Index spectrum, Range rows) {
    const MatrixView half = params.half.select(0, spectrum).matrix();
    const MatrixView out = params.out.select(0, spectrum).matrix();
    const Index turn = std::clamp(half.rows, rows.begin, rows.end);
    if (turn > rows.begin) copy_rows(out.row_range({rows.begin, turn}), half.row_range({rows.begin, turn}));
    if (turn == rows.end) return;

    const MatrixView added = out.row_range({turn, rows.end});
    copy_rows(added, {half.at(bins - turn, 0), half.dtype, added.rows, width, -half.row_stride, half.col_stride});
    auto* numbers = static_cast<std::uint64_t*>(added.data);
    std::for_each_n(numbers, added.rows * width, [](std::uint64_t& number) { number ^= kSignOfImaginaryPart; });
  });
}

void unpack_pivots(const UnpackPivotsParams& params) {
  const Index count = params.out.sizes[0], size = params.out.sizes[1];
  expect_between("unpack_pivots", "pivots", params.pivots, 1, size);
  if (count == 0 || size == 0) return;
  const Index swaps = params.pivots.sizes[0] / count;
  parallel_ranges(count, ceil_div(kElementsWorthATask, size), [&](Range rows) {
    const TensorView pivots = params.pivots;
    for (Index row = rows.begin; row < rows.end; ++row) {
      Index* order = static_cast<Index*>(params.out.data) + row * size;
      std::iota(order, order + size, 0);
      for (Index at = 0; at < swaps; ++at) std::swap(order[at], order[pivots.integer(row * swaps + at) - 1]);
    }
  });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(mirror_spectrum);
TEGULA_PORTABLE_KERNEL(unpack_pivots);
