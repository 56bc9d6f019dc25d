#pragma once

#include <array>
#include <cstdint>

#include "geometry/point_cloud/spatial_sort.h"

namespace tegula::geometry {

// Points in spatial order, under a tree of bounding boxes. A node holds its children's boxes side by side, so that a
// few vectors test them all.
struct PointTree {
  // The longest vector of any instruction set.
  static constexpr int kFanOut = 16;
  static constexpr int kLeafSize = 32;
  // Padding has this index: copies of the last point, and children whose boxes are empty.
  static constexpr std::int32_t kNoPoint = kMostRows;

  struct Leaf {
    std::array<std::array<float, kLeafSize>, 3> at;
    std::array<std::int32_t, kLeafSize> index;
  };

  struct alignas(kCacheLine) Node {
    std::array<std::array<float, kFanOut>, 3> low;
    std::array<std::array<float, kFanOut>, 3> high;
    std::array<std::int32_t, kFanOut> lowest_index;
    // The children follow one another, among the leaves or among the nodes.
    Index first_child;
    bool has_leaves;
  };

  // Holds the finite points among `rows`, and is sorted only if this many searches repay that.
  PointTree(Scratch& scratch, const FloatRows& xyz, Range rows, Index searches);

  Index root() const { return node_count - 1; }

  Leaf* leaves;
  Node* nodes;
  Index leaf_count;
  Index node_count;
};

}  // namespace tegula::geometry
