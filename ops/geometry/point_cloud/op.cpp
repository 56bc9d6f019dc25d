#include <cmath>

#include "geometry/op_checks.h"
#include "geometry/point_cloud/kernel.h"

namespace tegula::bridge {
namespace {

using geometry::kMostRows;
using Numbers = std::vector<double>;

std::string numbers_text(const Numbers& numbers) {
  std::string text;
  for (const double number : numbers) text.append(text.empty() ? "" : ", ").append(number_text(number));
  return '[' + text + ']';
}

VoxelGrid checked_grid(const Call& call, const Numbers& size, const Numbers& range) {
  const auto expect_size = [&](bool holds, const char* requirement) {
    if (!holds) call.refuse("voxel_size", requirement, numbers_text(size));
  };
  const auto expect_range = [&](bool holds) {
    if (!holds) call.refuse("coors_range", "three finite minima and then three higher maxima", numbers_text(range));
  };
  expect_size(size.size() == 3, "three numbers");
  expect_range(range.size() == 6);
  VoxelGrid grid{};
  Index volume = 1;
  for (int axis = 0; axis < 3; ++axis) {
    grid.origin[axis] = static_cast<float>(range[axis]);
    grid.size[axis] = static_cast<float>(size[axis]);
    const float extent = static_cast<float>(range[axis + 3]) - grid.origin[axis];
    expect_size(size[axis] > 0, "positive");
    expect_range(extent > 0 && std::isfinite(extent));
    const float cells = std::round(extent / grid.size[axis]);
    expect_size(cells >= 1, "small enough for coors_range to hold a cell");
    expect_size(cells < 0x1p31f, "large enough for fewer than 2^31 cells along each axis");
    grid.cells[axis] = static_cast<Index>(cells);
    expect_size(!__builtin_mul_overflow(volume, grid.cells[axis], &volume), "large enough for fewer than 2^63 cells");
  }
  return grid;
}

// NOLINTBEGIN(performance-unnecessary-value-param): the boxing of a list needs a value
std::vector<Tensor> voxelization(const Tensor& points, Numbers voxel_size, Numbers coors_range, Index max_points,
                                 Index max_voxels) {
  Call call("voxelization");
  expect_rows(call, "points", points, "[N, C >= 3]", 3, kMostRows);
  const VoxelGrid grid = checked_grid(call, voxel_size, coors_range);
  for (const auto& [name, limit] : {std::pair{"max_points", max_points}, std::pair{"max_voxels", max_voxels}}) {
    if (limit != -1 && (limit < 1 || limit > kMostRows)) call.refuse(name, "-1 or in [1, 2^31)", std::to_string(limit));
  }
  if (max_points == -1 || max_voxels == -1) {
    const Tensor cells = Call::empty({points.size(0), 3}, DType::i32);
    Call::launch(locate_points, {Call::view(points), grid, Call::view(cells)});
    return {cells};
  }
  std::vector<Tensor> results;
  const auto allocate = [&](Index count) {
    results = {Call::empty({count, max_points, points.size(1)}, Call::dtype_of(points)),
               Call::empty({count, 3}, DType::i32), Call::empty({count}, DType::i32)};
    return Voxels{Call::view(results[0]), Call::view(results[1]), Call::view(results[2])};
  };
  Call::launch(voxelize, {Call::view(points), grid, max_points, max_voxels, allocate});
  return results;
}
// NOLINTEND(performance-unnecessary-value-param)

Tensor furthest_point_sample(const Tensor& points_xyz, Index num_points) {
  Call call("furthest_point_sample");
  expect_rows(call, "points_xyz", points_xyz, "[B, N, C >= 3]", 3, kMostRows);
  expect_count(call, "num_points", num_points, 0, points_xyz.size(1));
  Tensor picks = Call::empty({points_xyz.size(0), num_points}, DType::i32);
  Call::launch(tegula::furthest_point_sample, {Call::view(points_xyz), Call::view(picks)});
  return picks;
}

Tensor ball_query(double min_radius, double max_radius, Index sample_num, const Tensor& xyz, const Tensor& center_xyz,
                  const OptionalTensor& xyz_batch_cnt, const OptionalTensor& center_xyz_batch_cnt) {
  Call call("ball_query");
  if (!(min_radius >= 0)) call.refuse("min_radius", "at least 0", number_text(min_radius));
  if (!(max_radius > min_radius)) call.refuse("max_radius", "above min_radius", number_text(max_radius));
  expect_count(call, "sample_num", sample_num, 1);
  const bool is_stacked = xyz_batch_cnt || center_xyz_batch_cnt;
  expect_rows(call, "xyz", xyz, is_stacked ? "[N, 3]" : "[B, N, 3]", 3, 3);
  expect_rows(call, "center_xyz", center_xyz, is_stacked ? "[M, 3]" : "[B, M, 3]", 3, 3);
  if (is_stacked) {
    if (!xyz_batch_cnt) call.refuse("xyz_batch_cnt", "given with center_xyz_batch_cnt", "None");
    if (!center_xyz_batch_cnt) call.refuse("center_xyz_batch_cnt", "given with xyz_batch_cnt", "None");
    call.expect_integers("xyz_batch_cnt", *xyz_batch_cnt);
    call.expect_layout("xyz_batch_cnt", *xyz_batch_cnt, "[B]");
    call.expect_integers("center_xyz_batch_cnt", *center_xyz_batch_cnt);
    call.expect_shape("center_xyz_batch_cnt", *center_xyz_batch_cnt, shape_of(*xyz_batch_cnt));
  } else {
    call.expect_shape("center_xyz", center_xyz, {xyz.size(0), center_xyz.size(1), 3});
  }
  Shape shape = shape_of(center_xyz);
  shape.back() = sample_num;
  Tensor neighbours = Call::empty(shape, DType::i32);
  Call::launch(tegula::ball_query,
               {static_cast<float>(min_radius), static_cast<float>(max_radius), Call::view(xyz), Call::view(center_xyz),
                Call::view(xyz_batch_cnt), Call::view(center_xyz_batch_cnt), Call::view(neighbours)});
  return neighbours;
}

Tensor points_to_image(const Tensor& points_3d, const Tensor& proj_matrix, double eps) {
  Call call("points_to_image");
  expect_rows(call, "points_3d", points_3d, "[..., 3]", 3, 3);
  call.expect_floats("proj_matrix", proj_matrix);
  const bool is_batched = proj_matrix.dim() == 3 && points_3d.dim() > 1;
  call.expect_shape("proj_matrix", proj_matrix, is_batched ? Shape{points_3d.size(0), 3, 4} : Shape{3, 4});
  if (!(eps > 0)) call.refuse("eps", "positive", number_text(eps));
  Shape shape = shape_of(points_3d);
  shape.back() = 2;
  Tensor pixels = Call::empty(shape, Call::dtype_of(points_3d));
  Call::launch(project_points, {call.rows(points_3d, 1), call.matrices(proj_matrix), eps, call.rows(pixels, 1)});
  return pixels;
}

TEGULA_OPERATOR(voxelization,
                "(Tensor points, float[] voxel_size, float[] coors_range, int max_points, int max_voxels) -> Tensor[]");
TEGULA_OPERATOR(furthest_point_sample, "(Tensor points_xyz, SymInt num_points) -> Tensor");
TEGULA_OPERATOR(ball_query,
                "(float min_radius, float max_radius, int sample_num, Tensor xyz, Tensor center_xyz, "
                "Tensor? xyz_batch_cnt=None, Tensor? center_xyz_batch_cnt=None) -> Tensor");
TEGULA_OPERATOR(points_to_image, "(Tensor points_3d, Tensor proj_matrix, float eps=1e-06) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
