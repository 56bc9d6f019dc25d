// A radix sort from the top. Each pass halves the bounding box several times, always across its longest side, and deals
// the points into those cells. Crowded cells get a pass of their own, so neither outliers nor clusters spoil the order.

#include "geometry/point_cloud/spatial_sort.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/executor.h"

namespace tegula::geometry {
namespace {

// The cache lines that a pass writes to should all stay in the cache.
constexpr int kMostHalvings = 11;
constexpr Index kPointsPerCell = 4;
// No order is needed among fewer points than a tree's leaf holds.
constexpr Index kFewPoints = 24;

struct Bounds {
  Position low = {kInfinity, kInfinity, kInfinity};
  Position high = {-kInfinity, -kInfinity, -kInfinity};

  void include(const Position& at) {
    for (int axis = 0; axis < 3; ++axis) {
      low[axis] = std::min(low[axis], at[axis]);
      high[axis] = std::max(high[axis], at[axis]);
    }
  }
  // In fp64 this cannot overflow.
  double side(int axis) const { return double{high[axis]} - low[axis]; }
  bool has_extent() const { return side(0) > 0 || side(1) > 0 || side(2) > 0; }
};

// A cell's number has a bit for each halving, the first one highest.
class Cells {
 public:
  Cells(Scratch& scratch, const Bounds& bounds, int halvings) : low_(bounds.low) {
    std::array<double, 3> sides = {bounds.side(0), bounds.side(1), bounds.side(2)};
    std::array<unsigned, 3> bits{};
    for (int bit = halvings - 1; bit >= 0; --bit) {
      const auto axis = std::max_element(sides.begin(), sides.end()) - sides.begin();
      sides[axis] /= 2;
      bits[axis] |= 1U << bit;
    }
    for (int axis = 0; axis < 3; ++axis) {
      const unsigned slices = 1U << std::popcount(bits[axis]);
      scale_[axis] = slices > 1 ? (slices - 0x1p-10) / bounds.side(axis) : 0;
      codes_[axis] = scratch.take<std::uint16_t>(slices);
      // This counts within the axis's own bits.
      for (unsigned slice = 0, code = 0; slice < slices; ++slice) {
        codes_[axis][slice] = code;
        code = (code - bits[axis]) & bits[axis];
      }
    }
  }

  std::uint16_t of(const Position& at) const { return code(at, 0) | code(at, 1) | code(at, 2); }

 private:
  std::uint16_t code(const Position& at, int axis) const {
    return codes_[axis][static_cast<int>((double{at[axis]} - low_[axis]) * scale_[axis])];
  }

  Position low_;
  std::array<double, 3> scale_{};
  std::array<std::uint16_t*, 3> codes_{};
};

void sort_in_place(Point* points, Index count);

// `for_each` passes the same points to its argument each time, at most `most` of them.
template <class ForEach>
Index sort_into(Point* sorted, Index most, ForEach for_each) {
  Bounds bounds;
  for_each([&](const Point& point) { bounds.include(point.at); });
  Index count = 0;
  if (most <= kFewPoints || !bounds.has_extent()) {
    for_each([&](const Point& point) { sorted[count++] = point; });
    return count;
  }

  Scratch scratch;
  const int halvings = std::min<int>(std::bit_width<std::uint64_t>(most / kPointsPerCell), kMostHalvings);
  const Index cell_count = Index{1} << halvings;
  const Cells cells(scratch, bounds, halvings);
  auto* cell_of = scratch.take<std::uint16_t>(most);
  auto* ends = scratch.take<std::int32_t>(cell_count);
  std::fill_n(ends, cell_count, 0);
  for_each([&](const Point& point) { ++ends[cell_of[count++] = cells.of(point.at)]; });
  std::exclusive_scan(ends, ends + cell_count, ends, 0);
  for_each([&](const Point& point) { sorted[ends[*cell_of++]++] = point; });

  parallel_ranges(cell_count, cell_count * kElementsWorthATask / most, [&](Range some) {
    for (Index cell = some.begin; cell < some.end; ++cell) {
      const Range own{cell == 0 ? 0 : ends[cell - 1], ends[cell]};
      if (own.size() > kFewPoints) sort_in_place(sorted + own.begin, own.size());
    }
  });
  return count;
}

void sort_in_place(Point* points, Index count) {
  Scratch scratch;
  auto* copies = scratch.take<Point>(count);
  std::copy_n(points, count, copies);
  sort_into(points, count, [=](auto visit) { std::for_each(copies, copies + count, visit); });
}

auto finite_points(const FloatRows& xyz, Range rows) {
  return [=](auto visit) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (const Position at = position_of(xyz, row); is_finite(at)) visit(Point{at, static_cast<std::int32_t>(row)});
    }
  };
}

}  // namespace

Index sort_in_space(Point* sorted, const FloatRows& xyz, Range rows) {
  return sort_into(sorted, rows.size(), finite_points(xyz, rows));
}

Index copy_finite(Point* copies, const FloatRows& xyz, Range rows) {
  Index count = 0;
  finite_points(xyz, rows)([&](const Point& point) { copies[count++] = point; });
  return count;
}

}  // namespace tegula::geometry
