// Only the numbering of voxels depends on the order of the points, so only that runs on one thread.

#include <algorithm>
#include <cstring>

#include "core/executor.h"
#include "core/portable.h"
#include "geometry/cell_table.h"
#include "geometry/point_cloud/kernel.h"
#include "geometry/rows.h"

namespace tegula::portable {
namespace {

using geometry::CellTable;
using geometry::copy_row;
using geometry::FloatRows;
using geometry::prefer_huge_pages;
using geometry::take_large;

using Cell = std::array<std::int32_t, 3>;  // z, y, x

constexpr Cell kOutside = {-1, -1, -1};
constexpr Index kNowhere = CellTable::kNowhere;
// How many points ahead a row is prefetched.
constexpr Index kLookahead = 16;

FloatRows coordinates(Scratch& scratch, const TensorView& points) {
  return {scratch, points.matrix().col_range({0, 3})};
}

Cell cell_of(const VoxelGrid& grid, const FloatRows& xyz, Index point) {
  Cell cell;
  for (int axis = 0; axis < 3; ++axis) {
    const double place = (xyz(point, axis) - grid.origin[axis]) / grid.size[axis];
    if (!(place >= 0 && place < static_cast<double>(grid.cells[axis]))) return kOutside;
    cell[2 - axis] = static_cast<std::int32_t>(place);
  }
  return cell;
}

Index key_of(const VoxelGrid& grid, const Cell& cell) {
  return cell[0] < 0 ? kNowhere : (cell[0] * grid.cells[1] + cell[1]) * grid.cells[0] + cell[2];
}

Cell cell_with_key(const VoxelGrid& grid, Index key) {
  const Index line = key / grid.cells[0];
  return {static_cast<std::int32_t>(line / grid.cells[1]), static_cast<std::int32_t>(line % grid.cells[1]),
          static_cast<std::int32_t>(key % grid.cells[0])};
}

// Replaces each point's key by its row among all the voxels' points, or by kNowhere.
void assign_rows(std::span<Index> places, CellTable& table, std::int32_t* counts, Index max_points) {
  CellTable::for_each_batch({0, std::ssize(places)}, [&](Range some) {
    std::array<std::int32_t, CellTable::kBatch> voxels;
    const Index known = table.size();
    table.insert(&places[some.begin], voxels.data(), some.size());
    std::fill(counts + known, counts + table.size(), 0);
    for (Index at = 0; at < some.size(); ++at) __builtin_prefetch(counts + std::max(voxels[at], 0), 1);
    for (Index point = some.begin; point < some.end; ++point) {
      const Index voxel = voxels[point - some.begin];
      const bool has_room = voxel != CellTable::kAbsent && counts[voxel] < max_points;
      places[point] = has_room ? voxel * max_points + counts[voxel]++ : kNowhere;
    }
  });
}

}  // namespace

void locate_points(const LocatePointsParams& params) {
  Scratch scratch;
  const FloatRows xyz = coordinates(scratch, params.points);
  auto* cells = static_cast<Cell*>(params.cells.data);
  parallel_ranges(xyz.size(), kElementsWorthATask, [&](Range some) {
    for (Index point = some.begin; point < some.end; ++point) cells[point] = cell_of(params.grid, xyz, point);
  });
}

void voxelize(const VoxelizeParams& params) {
  const VoxelGrid& grid = params.grid;
  const MatrixView points = params.points.matrix();
  Scratch scratch;
  const FloatRows xyz = coordinates(scratch, params.points);
  auto* places = take_large<Index>(scratch, points.rows);
  parallel_ranges(points.rows, kElementsWorthATask, [&](Range some) {
    for (Index point = some.begin; point < some.end; ++point) places[point] = key_of(grid, cell_of(grid, xyz, point));
  });

  const Index capacity = std::min({params.max_voxels, points.rows, grid.cells[0] * grid.cells[1] * grid.cells[2]});
  CellTable table(scratch, capacity);
  auto* counts = take_large<std::int32_t>(scratch, capacity);
  assign_rows({places, places + points.rows}, table, counts, params.max_points);

  const Voxels voxels = params.allocate(table.size());
  auto* rows = static_cast<std::byte*>(voxels.points.data);
  const Index row_bytes = points.cols * size_of(points.dtype);
  const Index voxel_bytes = params.max_points * row_bytes;
  prefer_huge_pages(rows, table.size() * voxel_bytes);
  parallel_ranges(table.size(), kElementsWorthATask / params.max_points, [&](Range some) {
    std::memset(rows + some.begin * voxel_bytes, 0, some.size() * voxel_bytes);
    for (Index voxel = some.begin; voxel < some.end; ++voxel) {
      static_cast<Cell*>(voxels.cells.data)[voxel] = cell_with_key(grid, table.keys()[voxel]);
      static_cast<std::int32_t*>(voxels.counts.data)[voxel] = counts[voxel];
    }
  });
  parallel_ranges(points.rows, kElementsWorthATask, [&](Range some) {
    for (Index point = some.begin; point < some.end; ++point) {
      const Index ahead = places[std::min(point + kLookahead, some.end - 1)];
      __builtin_prefetch(rows + std::max<Index>(ahead, 0) * row_bytes, 1);
      if (places[point] != kNowhere) copy_row(rows + places[point] * row_bytes, points, point);
    }
  });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(locate_points);
TEGULA_PORTABLE_KERNEL(voxelize);
