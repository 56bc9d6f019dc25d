// A ball wants its earliest points, so the cloud is searched in stages of growing length, each with a tree of its own.
// A ball that is full leaves. If the cloud is in no order, its cost then follows the points that it keeps, however many
// more it contains.

#include <algorithm>
#include <bit>
#include <string>

#include "core/error.h"
#include "core/executor.h"
#include "geometry/point_cloud/cpu_probe.h"
#include "geometry/point_cloud/kernel.h"

namespace tegula::TEGULA_ISA {
namespace {

using geometry::FloatRows;
using geometry::Point;

constexpr Index kFirstStage = 2048;
constexpr Index kLeastGrowth = 3;
constexpr Index kMostGrowth = 1024;
constexpr Index kBallsWorthATask = 64;
// Up to this many indices are sorted by counting those below each, which has no branch to mispredict.
constexpr Index kMostRanked = 16 * kLanes;

class Search {
 public:
  Search(Scratch& scratch, const PointTree& tree, const BallQueryParams& params)
      : tree_(tree),
        inner_(params.min_radius * params.min_radius),
        outer_(params.max_radius * params.max_radius),
        hits_(scratch.take<std::int32_t>(most_hits(params.neighbours.row_length()) + PointTree::kLeafSize + kLanes)) {}

  // Writes the lowest indices in the ball, in order and at most `wanted`, and returns how many.
  Index run(const Probe& centre, std::int32_t* out, Index wanted) {
    out_ = out;
    wanted_ = wanted;
    count_ = 0;
    bound_ = PointTree::kNoPoint;
    visit_node(centre, tree_.nodes[tree_.root()]);
    if (count_ > 0) write_lowest();
    return count_;
  }

 private:
  static Index most_hits(Index wanted) { return 2 * wanted + PointTree::kLeafSize; }

  void visit_node(const Probe& centre, const PointTree::Node& node) {
    const auto may_hit = [&](int lane) {
      return (centre.to_boxes(node, lane) <= outer_) & (simd::load<I32>(&node.lowest_index[lane]) < bound_);
    };
    for (std::uint32_t left = lanes_where<PointTree::kFanOut>(may_hit); left != 0; left &= left - 1) {
      const Index child = node.first_child + std::countr_zero(left);
      node.has_leaves ? visit_leaf(centre, tree_.leaves[child]) : visit_node(centre, tree_.nodes[child]);
    }
  }

  TEGULA_INLINE void visit_leaf(const Probe& centre, const PointTree::Leaf& leaf) {
    const auto is_hit = [&](int lane) {
      const F32 distance = centre.to_points(leaf, lane);
      const I32 in_ball = (distance == 0) | ((distance >= inner_) & (distance < outer_));
      return in_ball & (simd::load<I32>(&leaf.index[lane]) < bound_);
    };
    for (std::uint32_t left = lanes_where<PointTree::kLeafSize>(is_hit); left != 0; left &= left - 1) {
      hits_[count_++] = leaf.index[std::countr_zero(left)];
    }
    if (count_ < most_hits(wanted_)) return;
    write_lowest();
    std::memcpy(hits_, out_, count_ * sizeof *out_);
    bound_ = out_[count_ - 1];
  }

  void write_lowest() {
    if (count_ <= kMostRanked) {
      simd::store(hits_ + count_, I32{} + PointTree::kNoPoint);
      for (Index first = 0; first < count_; first += kLanes) {
        const I32 own = simd::load<I32>(hits_ + first);
        I32 ranks{};
        for (Index other = 0; other < count_; ++other) ranks = hits_[other] < own ? ranks + 1 : ranks;
        // Padding and unwanted hits land past the end.
        for (int lane = 0; lane < kLanes; ++lane) ranked_[ranks[lane]] = own[lane];
      }
      count_ = std::min(count_, wanted_);
      std::memcpy(out_, ranked_.data(), count_ * sizeof *out_);
    } else {
      // A comparison of our own keeps this set's copy of the sort apart from the others.
      std::sort(hits_, hits_ + count_, [](std::int32_t a, std::int32_t b) { return a < b; });
      count_ = std::min(count_, wanted_);
      std::memcpy(out_, hits_, count_ * sizeof *out_);
    }
  }

  const PointTree& tree_;
  const float inner_, outer_;  // the radii, squared
  std::int32_t* const hits_;
  std::array<std::int32_t, kMostRanked + 1> ranked_;
  std::int32_t* out_ = nullptr;
  Index wanted_ = 0;
  Index count_ = 0;
  std::int32_t bound_ = 0;  // From here on, indices are too high to matter.
};

struct Cloud {
  MatrixView points;
  MatrixView centres;
  std::int32_t* neighbours;
};

void query_cloud(const BallQueryParams& params, const Cloud& cloud) {
  const Index width = params.neighbours.row_length();
  const Index balls = cloud.centres.rows;
  Scratch scratch;
  const FloatRows xyz(scratch, cloud.points);
  auto* found = scratch.take<Index>(balls);
  std::memset(found, 0, balls * sizeof *found);
  // In spatial order, each search finds the tree in the cache as the last one left it.
  auto* open = scratch.take<Point>(balls);
  Index open_count = sort_in_space(open, FloatRows(scratch, cloud.centres), {0, balls});

  for (Range stage{0, kFirstStage}; stage.begin < xyz.size() && open_count > 0;) {
    Scratch for_the_tree;
    const PointTree tree(for_the_tree, xyz, {stage.begin, std::min(stage.end, xyz.size())}, open_count);
    parallel_ranges(open_count, kBallsWorthATask, [&](Range some) {
      Scratch for_the_hits;
      Search search(for_the_hits, tree, params);
      for (Index at = some.begin; at < some.end; ++at) {
        const Index ball = open[at].index;
        found[ball] +=
            search.run(Probe(open[at].at), cloud.neighbours + ball * width + found[ball], width - found[ball]);
      }
    });
    // At the rate so far, the next stage fills the average ball twice.
    Index filled = 1;
    for (Index at = 0; at < open_count; ++at) filled += found[open[at].index];
    stage = {stage.end, stage.end * std::clamp(2 * width * open_count / filled, kLeastGrowth, kMostGrowth)};
    open_count = std::remove_if(open, open + open_count, [&](Point ball) { return found[ball.index] == width; }) - open;
  }

  parallel_ranges(balls, kElementsWorthATask / width, [&](Range some) {
    for (Index ball = some.begin; ball < some.end; ++ball) {
      std::int32_t* row = cloud.neighbours + ball * width;
      const std::int32_t padding = found[ball] > 0 ? row[0] : 0;
      for (Index at = found[ball]; at < width; ++at) row[at] = padding;
      if (found[ball] == 0 && params.point_counts) row[0] = -1;
    }
  });
}

// Where each of the stacked clouds starts, and where the last one ends.
const Index* checked_starts(Scratch& scratch, const char* name, const TensorView& counts, Index total) {
  auto* starts = scratch.take<Index>(counts.sizes[0] + 1);
  const auto refuse_with = [&](const std::string& got) {
    refuse("ball_query", name, "counts that add up to " + std::to_string(total), got);
  };
  starts[0] = 0;
  for (Index cloud = 0; cloud < counts.sizes[0]; ++cloud) {
    const Index count = counts.integer(cloud);
    if (count < 0 || count > total) refuse_with("a count of " + std::to_string(count));
    starts[cloud + 1] = starts[cloud] + count;
  }
  if (starts[counts.sizes[0]] != total) refuse_with("a sum of " + std::to_string(starts[counts.sizes[0]]));
  return starts;
}

// Few clouds take turns, and each uses all the threads.
void for_each_cloud(Index count, FunctionRef<void(Index)> task) {
  if (count >= thread_count()) return parallel_for(count, task);
  for (Index cloud = 0; cloud < count; ++cloud) task(cloud);
}

}  // namespace

void ball_query(const BallQueryParams& params) {
  const TensorView& points = params.points;
  const TensorView& centres = params.centres;
  const auto neighbours_at = [&](Index at) { return static_cast<std::int32_t*>(params.neighbours.select(0, at).data); };
  if (!params.point_counts) {
    return for_each_cloud(points.sizes[0], [&](Index cloud) {
      query_cloud(params, {points.select(0, cloud).matrix(), centres.select(0, cloud).matrix(), neighbours_at(cloud)});
    });
  }
  Scratch scratch;
  const Index* point_starts = checked_starts(scratch, "xyz_batch_cnt", params.point_counts, points.sizes[0]);
  const Index* centre_starts = checked_starts(scratch, "center_xyz_batch_cnt", params.centre_counts, centres.sizes[0]);
  for_each_cloud(params.point_counts.sizes[0], [&](Index cloud) {
    query_cloud(params, {points.matrix().row_range({point_starts[cloud], point_starts[cloud + 1]}),
                         centres.matrix().row_range({centre_starts[cloud], centre_starts[cloud + 1]}),
                         neighbours_at(centre_starts[cloud])});
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(ball_query);
