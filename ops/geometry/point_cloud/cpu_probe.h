#pragma once

#include "geometry/point_cloud/point_tree.h"
#include "simd/across_lanes.h"

namespace tegula::TEGULA_ISA {

using geometry::PointTree;
using simd::F32;
using simd::I32;
using simd::kLanes;
using simd::lanes_where;

// Squared distances from one position, for a vector of a leaf's points or of a node's boxes. Both take the same steps,
// and rounding is monotonic, so a box is never further than a point in it. Pruning therefore changes no result.
class Probe {
 public:
  TEGULA_INLINE explicit Probe(const geometry::Position& at)
      : at_{simd::broadcast(at[0]), simd::broadcast(at[1]), simd::broadcast(at[2])} {}

  TEGULA_INLINE F32 to_points(const PointTree::Leaf& leaf, int lane) const {
    return squared_length([&](int axis) { return simd::load(&leaf.at[axis][lane]) - at_[axis]; });
  }

  TEGULA_INLINE F32 to_boxes(const PointTree::Node& node, int lane) const {
    return squared_length([&](int axis) {
      const F32 above_low = simd::max(at_[axis], simd::load(&node.low[axis][lane]));
      return simd::min(above_low, simd::load(&node.high[axis][lane])) - at_[axis];
    });
  }

 private:
  template <class Offset>
  TEGULA_INLINE static F32 squared_length(Offset along) {
    const F32 x = along(0);
    const F32 y = along(1);
    const F32 z = along(2);
    return x * x + y * y + z * z;
  }

  std::array<F32, 3> at_;
};

}  // namespace tegula::TEGULA_ISA
