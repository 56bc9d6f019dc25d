#include "geometry/point_cloud/point_tree.h"

#include <algorithm>
#include <cstring>

#include "core/executor.h"
#include "geometry/huge_pages.h"

namespace tegula::geometry {
namespace {

using Leaf = PointTree::Leaf;
using Node = PointTree::Node;
constexpr int kFanOut = PointTree::kFanOut;
constexpr int kLeafSize = PointTree::kLeafSize;
constexpr Index kSearchesWorthASort = 48;

// Folding halves, unlike a running extreme, is something that compilers vectorise.
template <class T, std::size_t Count, class Choose>
T fold(const std::array<T, Count>& values, Choose choose) {
  if constexpr (Count == 1) {
    return values[0];
  } else {
    std::array<T, Count / 2> half;
    for (std::size_t at = 0; at < Count / 2; ++at) half[at] = choose(values[at], values[at + Count / 2]);
    return fold(half, choose);
  }
}

template <class Corners, class Indices>
void enclose(Node& parent, Index child, const Corners& low, const Corners& high, const Indices& indices) {
  const auto lower = [](auto a, auto b) { return a < b ? a : b; };
  const auto higher = [](auto a, auto b) { return a > b ? a : b; };
  for (int axis = 0; axis < 3; ++axis) {
    parent.low[axis][child] = fold(low[axis], lower);
    parent.high[axis][child] = fold(high[axis], higher);
  }
  parent.lowest_index[child] = fold(indices, lower);
}

// Returns how many children the node has, of those that are left.
Index start_node(Node& node, Range children, bool has_leaves) {
  for (int axis = 0; axis < 3; ++axis) {
    node.low[axis].fill(kInfinity);
    node.high[axis].fill(-kInfinity);
  }
  node.lowest_index.fill(PointTree::kNoPoint);
  node.first_child = children.begin;
  node.has_leaves = has_leaves;
  return std::min<Index>(children.size(), kFanOut);
}

// A leaf takes the place of its own points.
void transpose(Leaf& leaf) {
  std::array<Point, kLeafSize> points;
  static_assert(sizeof points == sizeof leaf);
  std::memcpy(points.data(), &leaf, sizeof leaf);
  for (int lane = 0; lane < kLeafSize; ++lane) {
    for (int axis = 0; axis < 3; ++axis) leaf.at[axis][lane] = points[lane].at[axis];
    leaf.index[lane] = points[lane].index;
  }
}

}  // namespace

PointTree::PointTree(Scratch& scratch, const FloatRows& xyz, Range rows, Index searches) {
  leaves = take_large<Leaf>(scratch, ceil_div(rows.size(), kLeafSize));
  auto* points = reinterpret_cast<Point*>(leaves);
  const Index count = (searches < kSearchesWorthASort ? copy_finite : sort_in_space)(points, xyz, rows);
  leaf_count = ceil_div(count, kLeafSize);
  for (Index at = count; at < leaf_count * kLeafSize; ++at) points[at] = {points[count - 1].at, kNoPoint};

  const Index lowest_nodes = std::max<Index>(ceil_div(leaf_count, kFanOut), 1);
  node_count = 1;
  for (Index level = lowest_nodes; level > 1; level = ceil_div(level, kFanOut)) node_count += level;
  nodes = scratch.take<Node>(node_count);

  parallel_ranges(lowest_nodes, kElementsWorthATask / (kFanOut * kLeafSize), [&](Range some) {
    for (Index node = some.begin; node < some.end; ++node) {
      const Index children = start_node(nodes[node], {node * kFanOut, leaf_count}, true);
      for (Index child = 0; child < children; ++child) {
        Leaf& leaf = leaves[node * kFanOut + child];
        transpose(leaf);
        enclose(nodes[node], child, leaf.at, leaf.at, leaf.index);
      }
    }
  });
  Index parent = lowest_nodes;
  for (Range level{0, lowest_nodes}; level.size() > 1; level = {level.end, parent}) {
    for (Index first = level.begin; first < level.end; first += kFanOut, ++parent) {
      const Index children = start_node(nodes[parent], {first, level.end}, false);
      for (Index child = 0; child < children; ++child) {
        const Node& node = nodes[first + child];
        enclose(nodes[parent], child, node.low, node.high, node.lowest_index);
      }
    }
  }
}

}  // namespace tegula::geometry
