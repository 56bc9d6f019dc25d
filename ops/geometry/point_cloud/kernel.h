#pragma once

// Operators on points [N, C], whose first three columns are x, y and z. Results are contiguous. Cells and squared
// distances are fp32 with no fused multiply-add, so every instruction set draws the same boundaries.

#include <array>

#include "core/function_ref.h"
#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// Along x, y and z, a point's cell is floor((point - origin) / size). There are fewer than 2^63 cells.
struct VoxelGrid {
  std::array<float, 3> origin;
  std::array<float, 3> size;
  std::array<Index, 3> cells;
};

struct LocatePointsParams {
  TensorView points;
  VoxelGrid grid;
  TensorView cells;  // [N, 3], int32: z, y and x, or three times -1 outside the grid
};

struct Voxels {
  TensorView points;  // [M, max_points, C], padded with zeros
  TensorView cells;   // [M, 3], int32: z, y and x
  TensorView counts;  // [M], int32
};

// Voxels are numbered by first appearance, and keep their earliest points.
struct VoxelizeParams {
  TensorView points;
  VoxelGrid grid;
  Index max_points;
  Index max_voxels;
  FunctionRef<Voxels(Index count)> allocate;
};

// The first pick is point 0, and each next one the furthest from those before it. The lowest index wins a tie.
struct FurthestPointSampleParams {
  TensorView points;  // [B, N, C], finite
  TensorView picks;   // [B, M], int32, with M <= N
};

// The earliest points at a distance of 0 or in [min_radius, max_radius) from each centre, padded with the first of
// them. A ball with no point gives zeros, after one -1 if the clouds are stacked.
struct BallQueryParams {
  float min_radius;
  float max_radius;
  TensorView points;         // [B, N, 3], or stacked [N, 3]
  TensorView centres;        // [B, M, 3], or stacked [M, 3]
  TensorView point_counts;   // [B] if stacked
  TensorView centre_counts;  // likewise
  TensorView neighbours;     // [B, M, S] or [M, S], int32, counted from the start of each cloud
};

// (u, v, depth) = matrix * (x, y, z, 1), and the pixel is (u, v) / max(depth, eps).
struct ProjectPointsParams {
  TensorView points;    // [N, 3], an equal share for each matrix
  TensorView matrices;  // [B, 3, 4]
  double eps;
  TensorView pixels;  // [N, 2]
};

TEGULA_API extern const Kernel<LocatePointsParams> locate_points;
TEGULA_API extern const Kernel<VoxelizeParams> voxelize;
TEGULA_API extern const Kernel<FurthestPointSampleParams> furthest_point_sample;
TEGULA_API extern const Kernel<BallQueryParams> ball_query;
TEGULA_API extern const Kernel<ProjectPointsParams> project_points;

}  // namespace tegula
