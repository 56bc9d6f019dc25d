#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "core/executor.h"
#include "distance/distances/kernel.h"
#include "simd/math.h"
#include "tile/rows.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

// Rows of x, and of the others, that meet at a time.
constexpr Index kRows = 32, kOthers = 64;

// The entries of one row, in a vector that holds the pairs i < j of `count` rows.
MatrixView condensed(const TensorView& table, Index count, Index first, Range seconds) {
  const Index start = first * count - first * (first + 1) / 2 - first - 1;
  return table.matrix().col_range({start + seconds.begin, start + seconds.end});
}

// The rows' padding is zero. Relative to the largest difference, no power overflows and the largest is exact.
float distance_between(const float* a, const float* b, Index length, float p) {
  const auto gap = [&](Index col) { return simd::abs(simd::load(a + col) - simd::load(b + col)); };
  // As integers, the magnitudes of NaN and infinity exceed all others.
  simd::I32 peaks{};
  for (Index col = 0; col < length; col += kLanes) {
    const auto bits = simd::bits_as<simd::I32>(gap(col));
    peaks = bits > peaks ? bits : peaks;
  }
  std::int32_t peak = 0;
  for (Index lane = 0; lane < kLanes; ++lane) peak = peaks[lane] > peak ? peaks[lane] : peak;
  const auto largest = simd::bits_as<float>(peak);
  if (largest == 0 || !std::isfinite(largest)) return largest;
  F32 sums{};
  for (Index col = 0; col < length; col += kLanes) sums += simd::exp(p * simd::log(gap(col) / largest));
  return static_cast<float>(largest * std::pow(static_cast<double>(simd::sum(sums)), 1.0 / p));
}

// The block of a table of pairs for these rows and columns. The diagonal of a condensed table is zero.
void load_pairs(const Tile& to, const TensorView& table, Index batch, Index count, Range rows, Range cols) {
  if (table.rank == 3) return tile::load(to, table.select(0, batch).matrix().row_range(rows).col_range(cols));
  const auto pairs_of = [&](Index first, Range seconds) { return condensed(table, count, first, seconds); };
  Scratch scratch;
  const Tile mirror = Tile::zeros(scratch, cols.size(), rows.size());
  for (Index col = cols.begin; col < std::min(cols.end, rows.end - 1); ++col) {
    const Range later{std::max(rows.begin, col + 1), rows.end};
    tile::load({mirror[col - cols.begin] + later.begin - rows.begin, 1, later.size(), 0}, pairs_of(col, later));
  }
  tile::load(to, mirror.transposed());
  for (Index row = rows.begin; row < std::min(rows.end, cols.end - 1); ++row) {
    const Range later{std::max(cols.begin, row + 1), cols.end};
    tile::load({to[row - rows.begin] + later.begin - cols.begin, 1, later.size(), 0}, pairs_of(row, later));
  }
}

// sums[i] += the sum over j of weights[i][j] * slope(x[i] - others[j], distances[i][j]). `Rows` of x stay in registers.
template <Index Rows, class Slope>
void add_slopes(const Tile& sums, const Tile& x, const Tile& others, const Tile& weights, const Tile& distances,
                Slope slope) {
  for (Index first = 0; first < x.rows; first += Rows) {
    for (Index col = 0; col < x.cols; col += kLanes) {
      std::array<F32, Rows> own, total{};
      TEGULA_UNROLL for (Index row = 0; row < Rows; ++row) own[row] = simd::load(x[first + row] + col);
      for (Index other = 0; other < others.rows; ++other) {
        const F32 theirs = simd::load(others[other] + col);
        TEGULA_UNROLL for (Index row = 0; row < Rows; ++row) {
          const Index pair = (first + row) * kOthers + other;
          total[row] = simd::fma(slope(own[row] - theirs, distances.data[pair]), simd::broadcast(weights.data[pair]),
                                 total[row]);
        }
      }
      TEGULA_UNROLL for (Index row = 0; row < Rows; ++row) {
        simd::store(sums[first + row] + col, simd::load(sums[first + row] + col) + total[row]);
      }
    }
  }
}

TEGULA_INLINE F32 signed_like(F32 gap, F32 size) { return gap == 0.0f ? F32{} : simd::with_sign_of(gap, size); }

void add_block(const Tile& sums, const Tile& x, const Tile& others, const Tile& weights, const Tile& distances,
               float p) {
  const auto weight = [p](F32 gradient, F32 distance) {
    return distance == 0.0f ? F32{} : (p == 2 ? gradient / distance : gradient);
  };
  map_row(weights.data, x.rows * kOthers, weight, weights.data, distances.data);
  if (p == 2) {
    add_slopes<4>(sums, x, others, weights, distances, [](F32 gap, float) { return gap; });
  } else if (p == 1) {
    add_slopes<4>(sums, x, others, weights, distances,
                  [](F32 gap, float) { return signed_like(gap, simd::broadcast(1.0f)); });
  } else if (std::isinf(p)) {
    add_slopes<4>(sums, x, others, weights, distances, [](F32 gap, float distance) {
      return simd::abs(gap) == distance ? signed_like(gap, simd::broadcast(1.0f)) : F32{};
    });
  } else if (p > 0) {
    // A power of the ratio cannot overflow where a ratio of powers would.
    add_slopes<2>(sums, x, others, weights, distances, [p](F32 gap, float distance) {
      return signed_like(gap, simd::exp((p - 1) * simd::log(simd::abs(gap) / (distance == 0 ? 1 : distance))));
    });
  }
}

}  // namespace

void pair_distances(const PairDistanceParams& params) {
  const MatrixView x = params.x.matrix();
  const Index blocks = ceil_div(x.rows, kRows);
  parallel_for(blocks * blocks, [&](Index task) {
    const auto rows_of = [&](Index block) { return Range{block * kRows, std::min(x.rows, (block + 1) * kRows)}; };
    const Range firsts = rows_of(task / blocks), seconds = rows_of(task % blocks);
    if (seconds.begin < firsts.begin) return;
    Scratch scratch;
    const Tile a = Tile::zeros(scratch, firsts.size(), x.cols), b = Tile::zeros(scratch, seconds.size(), x.cols);
    const Tile results = Tile::uninitialised(scratch, 1, kRows);
    tile::load(a, x.row_range(firsts));
    tile::load(b, x.row_range(seconds));
    for (Index first = firsts.begin; first < std::min(firsts.end, seconds.end - 1); ++first) {
      const Range later{std::max(seconds.begin, first + 1), seconds.end};
      for (Index second = later.begin; second < later.end; ++second) {
        results.data[second - later.begin] =
            distance_between(a[first - firsts.begin], b[second - seconds.begin], x.cols, params.p);
      }
      tile::store(condensed(params.out, x.rows, first, later), results);
    }
  });
}

void distance_gradient(const DistanceGradientParams& params) {
  const Index count = params.x.sizes[1], other_count = params.others.sizes[1], blocks = ceil_div(count, kRows);
  // Columns are independent. So many of them keep a block of the others in the first-level cache.
  constexpr Index kCols = 128;
  const Index width = params.x.sizes[2], strips = ceil_div(width, kCols);
  parallel_for(params.x.sizes[0] * blocks * strips, [&](Index task) {
    const Index batch = task / strips / blocks, first_row = task / strips % blocks * kRows;
    const Range rows{first_row, std::min(count, first_row + kRows)};
    const Range cols{task % strips * kCols, std::min(width, (task % strips + 1) * kCols)};
    const auto part_of = [&](const TensorView& view, Range some) {
      return view.select(0, batch).matrix().row_range(some).col_range(cols);
    };
    Scratch scratch;
    const Index height = round_up(rows.size(), 4);
    const Tile x = Tile::zeros(scratch, height, cols.size()), sums = Tile::zeros(scratch, height, cols.size());
    const Tile weights = Tile::zeros(scratch, height, kOthers), distances = Tile::zeros(scratch, height, kOthers);
    // The extra columns keep its rows from sharing a few sets of the cache.
    const Tile others = Tile::zeros(scratch, std::min(kOthers, other_count), cols.size() + Tile::kPadding);
    tile::load(x, part_of(params.x, rows));
    for (Index first = 0; first < other_count; first += kOthers) {
      const Range some{first, std::min(other_count, first + kOthers)};
      tile::load(others, part_of(params.others, some));
      load_pairs(weights, params.gradients, batch, count, rows, some);
      load_pairs(distances, params.distances, batch, count, rows, some);
      add_block(sums, x, others.corner(some.size(), cols.size()), weights, distances, params.p);
    }
    tile::store(part_of(params.out, rows), sums);
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(pair_distances);
TEGULA_CPU_KERNEL(distance_gradient);
