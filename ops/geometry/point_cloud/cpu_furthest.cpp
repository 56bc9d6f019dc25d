// Each box of the tree knows its point that is furthest from the picks so far. A new pick can change only the boxes
// that are nearer to it than that, and those soon become few.

#include <bit>
#include <string>

#include "core/error.h"
#include "core/executor.h"
#include "geometry/point_cloud/cpu_probe.h"
#include "geometry/point_cloud/kernel.h"

namespace tegula::TEGULA_ISA {
namespace {

using geometry::FloatRows;
using geometry::kInfinity;

constexpr int kFanOut = PointTree::kFanOut;
constexpr int kLeafSize = PointTree::kLeafSize;

struct Candidate {
  float distance;
  std::int32_t index;
};

// Distances are not negative, so their bits compare as integers, which is quicker.
template <int Count>
TEGULA_INLINE Candidate furthest_of(const float* distances, const std::int32_t* indices) {
  const auto higher = [](I32 a, I32 b) { return a > b ? a : b; };
  const auto lower = [](I32 a, I32 b) { return a < b ? a : b; };
  I32 most{};
  TEGULA_UNROLL for (int lane = 0; lane < Count; lane += kLanes) most = higher(most, simd::load<I32>(distances + lane));
  most = simd::reduce(most, higher);
  I32 first = I32{} + PointTree::kNoPoint;
  TEGULA_UNROLL for (int lane = 0; lane < Count; lane += kLanes) {
    first = simd::load<I32>(distances + lane) == most ? lower(first, simd::load<I32>(indices + lane)) : first;
  }
  return {simd::bits_as<F32>(most)[0], simd::reduce(first, lower)[0]};
}

class Sampler {
 public:
  Sampler(Scratch& scratch, const PointTree& tree)
      : tree_(tree),
        distances_(scratch.take<float>(tree.leaf_count * kLeafSize)),
        candidates_(scratch.take<Candidates>(tree.node_count)) {
    for (Index point = 0; point < tree.leaf_count * kLeafSize; ++point) distances_[point] = kInfinity;
    for (Index node = 0; node < tree.node_count; ++node) {
      Candidates& own = candidates_[node];
      own.index = tree.nodes[node].lowest_index;
      for (int child = 0; child < kFanOut; ++child) {
        own.distance[child] = own.index[child] == PointTree::kNoPoint ? 0 : kInfinity;
      }
    }
  }

  // Takes note of a pick, and returns the next.
  std::int32_t after(const Probe& pick) { return update_node(pick, tree_.root()).index; }

 private:
  // The furthest point under each child of a node.
  struct Candidates {
    std::array<float, kFanOut> distance;
    std::array<std::int32_t, kFanOut> index;
  };

  TEGULA_INLINE Candidate update_leaf(const Probe& pick, Index number) {
    const PointTree::Leaf& leaf = tree_.leaves[number];
    float* distances = distances_ + number * kLeafSize;
    TEGULA_UNROLL for (int lane = 0; lane < kLeafSize; lane += kLanes) {
      simd::store(distances + lane, simd::min(pick.to_points(leaf, lane), simd::load(distances + lane)));
    }
    return furthest_of<kLeafSize>(distances, leaf.index.data());
  }

  Candidate update_node(const Probe& pick, Index number) {
    const PointTree::Node& node = tree_.nodes[number];
    Candidates& own = candidates_[number];
    const auto may_change = [&](int lane) { return pick.to_boxes(node, lane) < simd::load(&own.distance[lane]); };
    for (std::uint32_t left = lanes_where<kFanOut>(may_change); left != 0; left &= left - 1) {
      const int child = std::countr_zero(left);
      const Index next = node.first_child + child;
      const Candidate furthest = node.has_leaves ? update_leaf(pick, next) : update_node(pick, next);
      own.distance[child] = furthest.distance;
      own.index[child] = furthest.index;
    }
    return furthest_of<kFanOut>(own.distance.data(), own.index.data());
  }

  const PointTree& tree_;
  float* distances_;  // from each point to its nearest pick, squared
  Candidates* candidates_;
};

FloatRows cloud_of(Scratch& scratch, const TensorView& points, Index cloud) {
  return {scratch, points.select(0, cloud).matrix().col_range({0, 3})};
}

void check_finite(const TensorView& points) {
  for (Index cloud = 0; cloud < points.sizes[0]; ++cloud) {
    Scratch scratch;
    const FloatRows xyz = cloud_of(scratch, points, cloud);
    for (Index point = 0; point < xyz.size(); ++point) {
      if (geometry::is_finite(geometry::position_of(xyz, point))) continue;
      refuse("furthest_point_sample", "points_xyz", "finite",
             "NaN or infinity in point " + std::to_string(point) + " of cloud " + std::to_string(cloud));
    }
  }
}

}  // namespace

void furthest_point_sample(const FurthestPointSampleParams& params) {
  const Index count = params.picks.sizes[1];
  if (count == 0) return;
  check_finite(params.points);
  parallel_for(params.picks.sizes[0], [&](Index cloud) {
    Scratch scratch;
    const FloatRows xyz = cloud_of(scratch, params.points, cloud);
    const PointTree tree(scratch, xyz, {0, xyz.size()}, count);
    Sampler sampler(scratch, tree);
    auto* picks = static_cast<std::int32_t*>(params.picks.select(0, cloud).data);
    picks[0] = 0;
    for (Index at = 1; at < count; ++at) picks[at] = sampler.after(Probe(geometry::position_of(xyz, picks[at - 1])));
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(furthest_point_sample);
