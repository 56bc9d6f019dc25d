// The sums are fp64, since a pixel near the image's edge is a small difference of large terms.

#include <algorithm>

#include "core/executor.h"
#include "core/portable.h"
#include "geometry/point_cloud/kernel.h"
#include "geometry/rows.h"

namespace tegula::portable {
namespace {

using geometry::FloatRows;

constexpr Index kBlock = 1024;

void project_block(const ProjectPointsParams& params, Index camera, Range points) {
  Scratch scratch;
  const FloatRows entries(scratch, params.matrices.select(0, camera).matrix());
  std::array<std::array<double, 4>, 3> matrix;
  for (int entry = 0; entry < 12; ++entry) matrix[entry / 4][entry % 4] = entries(entry / 4, entry % 4);

  const FloatRows xyz(scratch, params.points.matrix().row_range(points));
  const Tile pixels = Tile::uninitialised(scratch, 1, 2 * points.size());
  const double eps = params.eps;
  for (Index point = 0; point < points.size(); ++point) {
    const auto along = [&](const std::array<double, 4>& row) {
      return row[0] * xyz(point, 0) + row[1] * xyz(point, 1) + row[2] * xyz(point, 2) + row[3];
    };
    const double scale = 1 / std::max(along(matrix[2]), eps);
    pixels.data[2 * point] = static_cast<float>(along(matrix[0]) * scale);
    pixels.data[2 * point + 1] = static_cast<float>(along(matrix[1]) * scale);
  }
  tile::store({params.pixels.matrix().at(points.begin, 0), params.pixels.dtype, 1, pixels.cols}, pixels);
}

}  // namespace

void project_points(const ProjectPointsParams& params) {
  const Index count = params.points.sizes[0];
  parallel_ranges(count, kElementsWorthATask, [&](Range some) {
    const Index per_camera = count / params.matrices.sizes[0];
    while (some.size() > 0) {
      const Index camera = some.begin / per_camera;
      const Index end = std::min({some.end, some.begin + kBlock, (camera + 1) * per_camera});
      project_block(params, camera, {some.begin, end});
      some.begin = end;
    }
  });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(project_points);
