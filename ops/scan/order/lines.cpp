#include "scan/order/lines.h"

#include <algorithm>

#include "core/executor.h"
#include "tile/tile.h"

namespace tegula {

void for_each_line(const LineParams& params, FunctionRef<void(const Line&)> task) {
  // As [groups, lines, n], with as many lines to a group as can be had.
  const bool is_last = params.x.sizes[2] == 1;
  const auto arranged = [&](const TensorView& view) {
    return (is_last ? view.transposed(0, 2) : view).transposed(1, 2);
  };
  const TensorView x = arranged(params.x), values = arranged(params.values);
  const Index length = x.row_length();
  if (length == 0) return;

  constexpr Index kSecondLevelFloats = Index{1} << 17;
  const Index wanted = x.strides[2] == 1 && is_last ? kElementsWorthATask / 4 / length : Tile::kPadding;
  const Index height = std::max<Index>(1, std::min(wanted, kSecondLevelFloats / length));
  auto* indices = static_cast<Index*>(params.indices.data);
  parallel_ranges(x.row_count(), ceil_div(kElementsWorthATask / 4, length), [&](Range lines) {
    Scratch scratch;
    // Rows that lie a power of two apart would share a few sets of the cache.
    const Tile block = Tile::zeros(scratch, std::min(height, lines.size()), length + Tile::kPadding);
    while (lines.size() > 0) {
      const MatrixView from = x.row_run({lines.begin, std::min(lines.end, lines.begin + height)});
      const Range some{lines.begin, lines.begin + from.rows};
      tile::load(block, from);
      for (Index row = 0; row < from.rows; ++row) {
        task({block[row], indices == nullptr ? nullptr : indices + some.begin + row, length});
      }
      tile::store(values.row_run(some), block);
      lines.begin = some.end;
    }
  });
}

}  // namespace tegula
