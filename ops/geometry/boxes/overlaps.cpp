#include <algorithm>

#include "core/executor.h"
#include "core/portable.h"
#include "geometry/boxes/strip_index.h"
#include "tile/tile.h"

namespace tegula::portable {
namespace {

using geometry::Box;
using geometry::read_boxes;
using geometry::StripIndex;

constexpr Index kPairsWorthATask = 512;

using Boxes = std::span<const Box>;

void measure_aligned(const BoxOverlapsParams& params, Boxes first, Boxes second) {
  parallel_ranges(std::ssize(first), kPairsWorthATask, [&](Range some) {
    Scratch scratch;
    const Tile results = Tile::uninitialised(scratch, 1, some.size());
    for (Index pair = some.begin; pair < some.end; ++pair) {
      results.data[pair - some.begin] = static_cast<float>(overlap(first[pair], second[pair], params.divisor));
    }
    tile::store(params.out.matrix().col_range(some), results);
  });
}

void measure_all(const BoxOverlapsParams& params, Boxes first, Boxes second) {
  if (second.empty()) return;
  Scratch scratch;
  const StripIndex index(scratch, second);
  parallel_ranges(std::ssize(first), kElementsWorthATask / std::ssize(second), [&](Range some) {
    Scratch for_the_row;
    const Tile results = Tile::uninitialised(for_the_row, 1, std::ssize(second));
    for (Index row = some.begin; row < some.end; ++row) {
      std::fill_n(results.data, results.cols, 0.0f);
      index.for_each_near(first[row].centre, first[row].reach(), 0, [&](Index col) {
        results.data[col] = static_cast<float>(overlap(first[row], second[col], params.divisor));
        return true;
      });
      tile::store(params.out.matrix().row_range({row, row + 1}), results);
    }
  });
}

}  // namespace

void box_overlaps(const BoxOverlapsParams& params) {
  Scratch scratch;
  const Boxes first = read_boxes(scratch, params.first.matrix(), params.format);
  const Boxes second = read_boxes(scratch, params.second.matrix(), params.format);
  (params.out.rank == 1 ? measure_aligned : measure_all)(params, first, second);
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(box_overlaps);
