#pragma once

#include <array>
#include <cmath>
#include <span>

#include "core/scratch.h"
#include "geometry/boxes/kernel.h"

namespace tegula::geometry {

using Vector = std::array<double, 2>;

// An upright box. A flat one has a height of 1, and an empty one is all zeros.
struct Box {
  Vector centre;
  Vector half;  // of its sides
  double cos;
  double sin;
  double z;  // at the centre
  double half_height;

  bool is_empty() const { return half_height == 0; }
  double area() const { return 4 * half[0] * half[1]; }
  double volume() const { return area() * 2 * half_height; }

  // A direction, and a place, along the box's own axes.
  Vector turned(const Vector& v) const { return {cos * v[0] + sin * v[1], cos * v[1] - sin * v[0]}; }
  Vector local(const Vector& at) const { return turned({at[0] - centre[0], at[1] - centre[1]}); }

  // How far it extends from its centre along x and y.
  Vector reach() const {
    return {std::abs(cos) * half[0] + std::abs(sin) * half[1], std::abs(sin) * half[0] + std::abs(cos) * half[1]};
  }

  bool contains(const Vector& at, double level) const {
    const Vector own = local(at);
    return std::abs(own[0]) < half[0] && std::abs(own[1]) < half[1] && std::abs(level - z) <= half_height;
  }
};

std::span<Box> read_boxes(Scratch& scratch, const MatrixView& rows, BoxFormat format);

// A ratio is always in [0, 1].
double overlap(const Box& first, const Box& second, OverlapOver divisor);

}  // namespace tegula::geometry
