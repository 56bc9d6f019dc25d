#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "fixtures.h"
#include "geometry/boxes/kernel.h"
#include "geometry/point_cloud/kernel.h"
#include "geometry/sparse_conv/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Geometry);

using Integers = std::vector<std::int32_t>;

TensorView view_of(Integers& numbers, std::initializer_list<Index> sizes) {
  Index count = 1;
  for (const Index size : sizes) count *= size;
  numbers.resize(count);
  return TensorView::contiguous(numbers.data(), DType::i32, sizes);
}

// Whole coordinates make every distance exact, and many of them equal.
Tensor lattice_cloud(Index count) {
  Tensor points = Tensor::random({1, count, 3}, DType::bf16, Layout::padded, -8, 8);
  std::vector<double> values = points.values();
  for (double& value : values) value = std::round(value);
  points.assign(values);
  return points;
}

double squared_distance(const std::vector<double>& xyz, Index a, Index b) {
  double sum = 0;
  for (Index axis = 0; axis < 3; ++axis) sum += std::pow(xyz[3 * a + axis] - xyz[3 * b + axis], 2);
  return sum;
}

TEST_P(Geometry, EachPickIsTheFirstOfTheFurthest) {
  for (const Index count : {1, 33, 700}) {
    const Tensor points = lattice_cloud(count);
    const std::vector<double> xyz = points.values();
    Integers picks;
    furthest_point_sample({points, view_of(picks, {1, std::min<Index>(count, 60)})});
    std::vector<double> nearest(count, std::numeric_limits<double>::infinity());
    for (const std::int32_t pick : picks) {
      ASSERT_EQ(pick, std::max_element(nearest.begin(), nearest.end()) - nearest.begin());
      for (Index at = 0; at < count; ++at) nearest[at] = std::min(nearest[at], squared_distance(xyz, at, pick));
    }
  }
}

TEST_P(Geometry, BallsKeepTheirEarliestPoints) {
  constexpr Index kBalls = 50;
  const Tensor points = lattice_cloud(2500);
  const std::vector<double> xyz = points.values();
  TensorView centres = points;
  centres.sizes[1] = kBalls;
  for (const Index width : {1, 20, 300}) {
    Integers got;
    ball_query({2, 6, points, centres, {}, {}, view_of(got, {1, kBalls, width})});
    for (Index ball = 0; ball < kBalls; ++ball) {
      Integers expected;
      for (std::int32_t at = 0; at < points.sizes[1]; ++at) {
        const double distance = squared_distance(xyz, at, ball);
        if (distance == 0 || (distance >= 4 && distance < 36)) expected.push_back(at);
      }
      expected.resize(width, expected[0]);
      ASSERT_TRUE(std::equal(expected.begin(), expected.end(), got.begin() + ball * width));
    }
  }
}

TEST_P(Geometry, FullVoxelsHoldPointsOfTheirOwnCells) {
  const Tensor points = lattice_cloud(2500);
  Tensor voxels;
  Integers cells, counts;
  const auto allocate = [&](Index count) {
    voxels = Tensor::nans({count, 2, 3}, DType::bf16);
    return Voxels{voxels, view_of(cells, {count, 3}), view_of(counts, {count})};
  };
  voxelize({points.select(0, 0), {{-6, -6, -6}, {4, 4, 4}, {3, 3, 3}}, 2, 20, allocate});
  EXPECT_EQ(counts, Integers(20, 2));
  const std::vector<double> xyz = voxels.values();
  for (Index at = 0; at < std::ssize(xyz); ++at)
    EXPECT_EQ(std::floor((xyz[at] + 6) / 4), cells[at / 6 * 3 + 2 - at % 3]);
}

TEST_P(Geometry, TurnedSquaresShareAnOctagon) {
  constexpr Index kCount = 70;
  std::vector<double> numbers, ious;
  for (Index box = 0; box < kCount; ++box) {
    const Index place = box / 2;
    numbers.insert(numbers.end(), {3.0 * place, 0, 2, 2, box % 2 * std::numbers::pi / 4});
    for (Index other = 0; other < kCount; ++other)
      ious.push_back(other == box ? 1 : other / 2 == place ? std::sqrt(0.5) : 0);
  }
  Tensor boxes = Tensor::nans({kCount, 5});
  boxes.assign(numbers);
  const Tensor out = Tensor::nans({kCount, kCount});
  box_overlaps({boxes, boxes, BoxFormat::flat, OverlapOver::both, out});
  EXPECT_TRUE(is_close(out, ious, 1e-7));
}

TEST_P(Geometry, AFullLineConvolvesAsADenseOne) {
  constexpr Index kLength = 600;
  Integers sites, pairs, counts, out_sites;
  for (std::int32_t site = 0; site < kLength; ++site) sites.insert(sites.end(), {0, site});
  const WindowAxis axis{kLength, kLength, 3, 1, 1, 1};
  const Tensor features = Tensor::random({kLength, 1}, DType::f16, Layout::scattered);
  const Tensor filters = Tensor::random({3, 1, 1});
  const std::vector<double> x = features.values(), w = filters.values();
  std::vector<double> expected(kLength);
  for (Index at = 0; at < kLength; ++at) {
    expected[at] = (at > 0 ? w[0] * x[at - 1] : 0) + w[1] * x[at] + (at + 1 < kLength ? w[2] * x[at + 1] : 0);
  }
  for (const bool is_submanifold : {false, true}) {
    const TensorView pair_view = view_of(pairs, {3, 2, kLength}), count_view = view_of(counts, {3});
    const auto allocate = [&](Index count) { return view_of(out_sites, {count, 2}); };
    indice_pairs(
        {view_of(sites, {kLength, 2}), 1, {{&axis, 1}, false}, is_submanifold, pair_view, count_view, allocate});
    EXPECT_EQ(out_sites, sites);
    const Tensor out = Tensor::nans({kLength, 1});
    indice_conv({features, filters, pair_view, count_view, false, out});
    EXPECT_TRUE(is_close(out, expected, product_tolerance(3)));
  }
}

}  // namespace
}  // namespace tegula::test
