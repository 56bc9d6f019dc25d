// Clamping a closed curve into a rectangle leaves a curve around just the part that was inside. So the common area is
// the integral of clamp(x) d clamp(y) around one box, along the other's axes. Unlike a polygon of crossings, that is
// continuous in the corners, and edges that touch or coincide need no care.

#include "geometry/boxes/box.h"

#include <algorithm>

#include "core/executor.h"
#include "geometry/rows.h"

namespace tegula::geometry {
namespace {

constexpr Index kBoxesWorthATask = 1024;

Box read_box(const FloatRows& rows, Index row, BoxFormat format) {
  const bool is_flat = format == BoxFormat::flat || format == BoxFormat::flat_mirrored;
  const bool is_solid = format == BoxFormat::centred || format == BoxFormat::standing;
  const Vector centre = {rows(row, 0), rows(row, 1)};
  const Vector sides = {rows(row, is_flat ? 2 : 3), rows(row, is_flat ? 3 : 4)};
  const double height = is_solid ? rows(row, 5) : 1;
  const double z = (is_solid ? rows(row, 2) : 0) + (format == BoxFormat::standing ? height / 2 : 0);
  double angle = format == BoxFormat::unturned_footprint ? 0 : rows(row, is_flat ? 4 : 6);
  if (format == BoxFormat::flat_mirrored) angle = -angle;

  const bool is_finite = std::isfinite(centre[0] + centre[1] + sides[0] + sides[1] + height + z + angle);
  if (!is_finite || std::min({sides[0], sides[1], height}) <= 0) return {};
  return {centre, {sides[0] / 2, sides[1] / 2}, std::cos(angle), std::sin(angle), z, height / 2};
}

double clamped(double value, double limit) { return std::min(std::max(value, -limit), limit); }

// The mean of clamped(x) for x from one end to the other.
double mean_clamped(double from, double to, double limit) {
  const double enters = clamped(from, limit);
  const double leaves = clamped(to, limit);
  if (enters == leaves) return enters;
  return ((enters - from) * enters + (leaves - enters) * (enters + leaves) / 2 + (to - leaves) * leaves) / (to - from);
}

double edge_integral(const Vector& from, const Vector& to, const Vector& half) {
  const double enters = clamped(from[1], half[1]);
  const double leaves = clamped(to[1], half[1]);
  if (enters == leaves) return 0;
  const double slope = (to[0] - from[0]) / (to[1] - from[1]);
  const auto x_at = [&](double y) { return from[0] + (y - from[1]) * slope; };
  return (leaves - enters) * mean_clamped(x_at(enters), x_at(leaves), half[0]);
}

// Whether the first box has a side that the second lies wholly beyond.
bool separates(const Box& box, const Box& other) {
  const Vector axis = box.turned({other.cos, other.sin});
  const Box seen{box.local(other.centre), other.half, axis[0], axis[1], 0, 0};
  const Vector reach = seen.reach();
  return std::abs(seen.centre[0]) >= box.half[0] + reach[0] || std::abs(seen.centre[1]) >= box.half[1] + reach[1];
}

double common_area(const Box& frame, const Box& other) {
  // Boxes that are apart get exactly 0, and not what rounding leaves of the integral.
  if (separates(frame, other) || separates(other, frame)) return 0;
  const Vector centre = frame.local(other.centre);
  const Vector axis = frame.turned({other.cos, other.sin});
  const auto corner = [&](double along, double across) {
    along *= other.half[0];
    across *= other.half[1];
    return Vector{centre[0] + (along * axis[0] - across * axis[1]), centre[1] + (along * axis[1] + across * axis[0])};
  };
  const std::array corners = {corner(1, -1), corner(1, 1), corner(-1, 1), corner(-1, -1)};
  double area = 0;
  for (int edge = 0; edge < 4; ++edge) area += edge_integral(corners[edge], corners[(edge + 1) % 4], frame.half);
  return area;
}

double thickness(const Box& box) { return std::min(box.half[0], box.half[1]); }

}  // namespace

std::span<Box> read_boxes(Scratch& scratch, const MatrixView& rows, BoxFormat format) {
  const FloatRows numbers(scratch, rows);
  auto* boxes = scratch.take<Box>(rows.rows);
  parallel_ranges(rows.rows, kBoxesWorthATask, [&](Range some) {
    for (Index row = some.begin; row < some.end; ++row) boxes[row] = read_box(numbers, row, format);
  });
  return {boxes, boxes + rows.rows};
}

double overlap(const Box& first, const Box& second, OverlapOver divisor) {
  const double height = std::min(first.half_height + second.half_height - std::abs(first.z - second.z),
                                 2 * std::min(first.half_height, second.half_height));
  if (height <= 0) return 0;
  // Along its own axes the thinner box is exact, however thin.
  const double area = thickness(first) <= thickness(second) ? common_area(first, second) : common_area(second, first);
  if (area <= 0) return 0;
  const double common = std::min({area * height, first.volume(), second.volume()});
  if (divisor == OverlapOver::nothing) return common;
  return common / (divisor == OverlapOver::first ? first.volume() : first.volume() + (second.volume() - common));
}

}  // namespace tegula::geometry
