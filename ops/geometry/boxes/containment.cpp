#include <algorithm>

#include "core/executor.h"
#include "core/portable.h"
#include "geometry/boxes/strip_index.h"
#include "geometry/rows.h"

namespace tegula::portable {
namespace {

using geometry::Box;
using geometry::FloatRows;
using geometry::read_boxes;
using geometry::StripIndex;
using geometry::Vector;

constexpr Index kPointsWorthATask = 2048;

void find_in_scene(const MatrixView& points, const MatrixView& box_rows, const TensorView& out) {
  Scratch scratch;
  const FloatRows xyz(scratch, points);
  const std::span<const Box> boxes = read_boxes(scratch, box_rows, BoxFormat::standing);
  const StripIndex index(scratch, boxes);
  const bool wants_all = out.rank == 2;
  const Index width = wants_all ? std::ssize(boxes) : 1;
  auto* results = static_cast<std::int32_t*>(out.data);
  parallel_ranges(points.rows, kPointsWorthATask, [&](Range some) {
    for (Index point = some.begin; point < some.end; ++point) {
      std::int32_t* own = results + point * width;
      std::fill_n(own, width, wants_all ? 0 : -1);
      const Vector at = {xyz(point, 0), xyz(point, 1)};
      index.for_each_near(at, {}, 0, [&](Index box) {
        if (!boxes[box].contains(at, xyz(point, 2))) return true;
        own[wants_all ? box : 0] = wants_all ? 1 : static_cast<std::int32_t>(box);
        return wants_all;
      });
    }
  });
}

}  // namespace

void points_in_boxes(const PointsInBoxesParams& params) {
  for (Index scene = 0; scene < params.points.sizes[0]; ++scene) {
    find_in_scene(params.points.select(0, scene).matrix(), params.boxes.select(0, scene).matrix(),
                  params.out.select(0, scene));
  }
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(points_in_boxes);
