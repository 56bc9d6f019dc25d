#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/executor.h"
#include "core/order_key.h"
#include "scan/order/lines.h"
#include "simd/math.h"
#include "tile/rows.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {
namespace {

// Scans strips of neighbouring lines. step(row, before, place, indices, indices_before, width) turns each row after the
// first into its result.
template <class Step>
void scan_across(const LineParams& params, Step step) {
  constexpr Index kBlockElements = 4096;
  const Index outer = params.x.sizes[0], length = params.x.sizes[1], inner = params.x.sizes[2];
  if (outer == 0 || length == 0 || inner == 0) return;
  const Index wanted = std::max(ceil_div(inner, kBlockElements / 2), ceil_div(thread_count(), outer));
  const Index strips = std::min(wanted, ceil_div(inner, Tile::kPadding));
  parallel_ranges(outer * strips, ceil_div(kElementsWorthATask, length * (inner / strips)), [&](Range tasks) {
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Range cols = share(inner, strips, task % strips, Tile::kPadding);
      const auto strip_of = [&](const TensorView& view) {
        return view.select(0, task / strips).matrix().col_range(cols);
      };
      const MatrixView x = strip_of(params.x), values = strip_of(params.values);
      const MatrixView indices =
          params.indices ? strip_of(params.indices) : MatrixView{nullptr, DType::i64, 0, 0, 0, 0};
      const Index height = std::min(length, ceil_div(kBlockElements, x.cols));
      Scratch scratch;
      // Its first row carries the last result of one block into the next.
      const Tile rows = Tile::zeros(scratch, height + 1, x.cols);
      if (params.indices) std::fill_n(static_cast<Index*>(indices.data), x.cols, 0);
      for (Index first = 0; first < length; first += height) {
        const Range some{first, std::min(length, first + height)};
        const Tile block = rows.row_range({1, some.size() + 1});
        tile::load(block, x.row_range(some));
        for (Index place = std::max<Index>(first, 1); place < some.end; ++place) {
          step(block[place - first], block[place - first - 1], place, static_cast<Index*>(indices.at(place, 0)),
               static_cast<const Index*>(indices.at(place - 1, 0)), x.cols);
        }
        tile::store(values.row_range(some), block);
        std::copy_n(rows[some.size()], x.cols, rows[0]);
      }
    }
  });
}

}  // namespace

void running_max(const LineParams& params) {
  scan_across(params,
              [](float* row, const float* before, Index place, Index* indices, const Index* earlier, Index width) {
                for (Index col = 0; col < width; ++col) {
                  const float own = row[col], peak = before[col];
                  const Index holder = earlier[col];
                  const bool leads = order_key(own) >= order_key(peak);
                  row[col] = leads ? own : peak;
                  indices[col] = leads ? place : holder;
                }
              });
}

void running_product(const LineParams& params) {
  scan_across(params, [](float* row, const float* before, Index, Index*, const Index*, Index width) {
    map_row(row, width, [](simd::F32 a, simd::F32 b) { return a * b; }, row, before);
  });
}

// Each sum is kept as peak + log(1 + rest), where the peak is the largest term so far. Only a maximum and one
// multiply-add then depend on the step before, and the exponentials and logarithms fill vectors.
void running_log_sum_exp(const LineParams& params) {
  using simd::F32;
  for_each_line(params, [](const Line& line) {
    constexpr Index kBlock = 256;
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    alignas(kCacheLine) std::array<float, kBlock + 2 * simd::kLanes> peaks{}, ratios, residues;
    peaks[0] = -kInfinity;
    double rest = 0;
    for (Index first = 0; first < line.length; first += kBlock) {
      float* x = line.values + first;
      const Index count = std::min(kBlock, line.length - first);
      float peak = peaks[0];
      for (Index at = 0; at < count; ++at) peaks[at + 1] = peak = x[at] > peak ? x[at] : peak;

      // The smaller of the new term and the old peak over the larger. The sign says whether the peak has moved.
      const auto signed_ratio = [](F32 term, F32 before) {
        const F32 ratio = simd::exp(term == before ? F32{} : -simd::abs(term - before));
        return term > before ? -ratio : ratio;
      };
      map_row(ratios.data(), count, signed_ratio, x, peaks.data());
      // What rounding took from a ratio near 1. A peak that creeps up would multiply those errors together.
      const auto residue = [](F32 term, F32 before, F32 ratio) {
        const F32 gap = term - before;
        const F32 fall = gap * (1.0f - gap * (0.5f - gap * (1.0f / 6 - gap * (1.0f / 24 - gap * (1.0f / 120)))));
        return (gap > 0.0f) & (gap < 0.125f) ? (1.0f + ratio) - fall : F32{};
      };
      map_row(residues.data(), count, residue, x, peaks.data(), ratios.data());
      for (Index at = 0; at < count; ++at) {
        const double ratio = double{std::abs(ratios[at])} + residues[at];
        rest = (std::signbit(ratios[at]) ? rest * ratio : rest) + ratio;
        ratios[at] = static_cast<float>(rest);
      }

      const auto logarithm = [](F32 largest, F32 others) {
        const F32 rounded = others + 1.0f;
        return largest + (simd::log(rounded) + (others - (rounded - 1.0f)) / rounded);
      };
      map_row(x, count, logarithm, peaks.data() + 1, ratios.data());
      peaks[0] = peak;
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(running_max);
TEGULA_CPU_KERNEL(running_product);
TEGULA_CPU_KERNEL(running_log_sum_exp);
