#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "core/bounds.h"
#include "core/executor.h"
#include "statistics/caffe2/kernel.h"
#include "tile/rows.h"
#include "tile/stream_rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

// A block of this many floats stays in the first-level cache.
constexpr Index kBlockElements = 4096;

float element(const MatrixView& matrix, Index row, Index col) {
  std::array<float, Tile::kPadding> value;
  tile::load({value.data(), 1, 1, Tile::kPadding}, matrix.block(row, col, 1, 1));
  return value[0];
}

// Calls visit(tile, row, col) with each block of the matrix and its place.
template <class Visit>
void for_each_block(const MatrixView& matrix, Visit visit) {
  if (matrix.rows == 0 || matrix.cols == 0) return;
  // A transposed matrix is read fastest in blocks of many rows.
  const Index width = std::min(matrix.cols, matrix.col_stride == 1 ? kBlockElements : kBlockElements / Tile::kPadding);
  Scratch scratch;
  const Tile block =
      Tile::zeros(scratch, std::min(matrix.rows, kBlockElements / round_up(width, Tile::kPadding)), width);
  for (Index row = 0; row < matrix.rows; row += block.rows) {
    for (Index col = 0; col < matrix.cols; col += width) {
      const Tile part = block.corner(std::min(block.rows, matrix.rows - row), std::min(width, matrix.cols - col));
      tile::load(part, matrix.block(row, col, part.rows, part.cols));
      visit(part, row, col);
    }
  }
}

struct PowerSums {
  double first = 0;
  double second = 0;
};

void add_powers(PowerSums* sums, const TensorView& channels) {
  stream_rows<1>({0, channels.sizes[0]}, std::array{&channels}, [&](const std::array<MatrixView, 1>& run) {
    for (Index row = 0; row < run[0].rows; ++row, ++sums) {
      const RowStream x(run[0], row);
      Packet values{}, squares{};
      for (Index col = 0; col < run[0].cols; col += kPacketLength) {
        const Packet packet = x.load(col);
        values = map_packets([](F32 sum, F32 value) { return sum + value; }, values, packet);
        squares = map_packets([](F32 sum, F32 value) { return simd::fma(value, value, sum); }, squares, packet);
      }
      sums->first += sum_packet(values);
      sums->second += sum_packet(squares);
    }
  });
}

// For each channel of x [N, C, S]. Only the sums within a block are fp32.
PowerSums* sum_powers(Scratch& scratch, TensorView x) {
  if (x.sizes[2] < std::min(x.sizes[0], Tile::kPadding)) x = x.transposed(0, 2);
  const Index images = x.sizes[0], channels = x.sizes[1], length = x.sizes[2];
  const Index parts = std::clamp<Index>(images * channels * length / (4 * kElementsWorthATask), 1, thread_count());
  auto* sums = scratch.take<PowerSums>(parts * channels);
  std::fill_n(sums, parts * channels, PowerSums{});
  // Each part takes a stretch of the images laid end to end, for all channels.
  parallel_for(parts, [&](Index part) {
    const Range some = share(images * length, parts, part);
    for (Index at = some.begin; at < some.end;) {
      const Index col = at % length;
      TensorView block = x.select(0, at / length);
      block.data = block.matrix().at(0, col);
      block.sizes[1] = std::min({kBlockElements, length - col, some.end - at});
      add_powers(sums + part * channels, block);
      at += block.sizes[1];
    }
  });
  for (Index at = channels; at < parts * channels; ++at) {
    sums[at % channels].first += sums[at].first;
    sums[at % channels].second += sums[at].second;
  }
  return sums;
}

double norm(const TensorView& vector) {
  Scratch scratch;
  return std::sqrt(sum_powers(scratch, vector.unsqueezed(0).unsqueezed(0))->second);
}

// How many of these scores, which start at column `first`, rank before the label's.
int count_better(const float* scores, Index count, Index first, Index label, float own) {
  const Index turn = std::clamp<Index>(label - first, 0, count);
  int better = 0;
  for (Index col = 0; col < turn; ++col) better += scores[col] >= own;
  for (Index col = turn; col < count; ++col) better += scores[col] > own;
  return better;
}

// Each row of x takes one factor and one addend.
void scale_rows(const MatrixView& out, const MatrixView& x, const float* factors, const float* addends) {
  if (!streams_well(x)) {
    return for_each_block(x, [&](const Tile& block, Index first, Index col) {
      for (Index row = 0; row < block.rows; ++row) {
        const F32 factor = simd::broadcast(factors[first + row]), addend = simd::broadcast(addends[first + row]);
        map_row(block[row], block.cols, [=](F32 value) { return simd::fma(value, factor, addend); }, block[row]);
      }
      tile::store(out.block(first, col, block.rows, block.cols), block);
    });
  }
  for (Index row = 0; row < x.rows; ++row) {
    const F32 factor = simd::broadcast(factors[row]), addend = simd::broadcast(addends[row]);
    const RowStream from(x, row), to(out, row);
    for (Index col = 0; col < x.cols; col += kPacketLength) {
      to.store(col, map_packets([=](F32 value) { return simd::fma(value, factor, addend); }, from.load(col)));
    }
  }
}

}  // namespace

void top_k_accuracy(const AccuracyParams& params) {
  const MatrixView scores = params.predictions.matrix();
  expect_between("c2_accuracy", "labels", params.labels, 0, scores.cols - 1);
  std::atomic<Index> correct{0};
  parallel_ranges(scores.rows, ceil_div(2 * kElementsWorthATask, scores.cols + 1), [&](Range rows) {
    Scratch scratch;
    auto* ranks = scratch.take<Index>(rows.size());
    std::fill_n(ranks, rows.size(), 0);
    for_each_block(scores.row_range(rows), [&](const Tile& block, Index first, Index col) {
      for (Index at = 0; at < block.rows; ++at) {
        const Index row = rows.begin + first + at, label = params.labels.integer(row);
        const bool is_here = label >= col && label < col + block.cols;
        const float own = is_here ? block[at][label - col] : element(scores, row, label);
        Index& rank = ranks[first + at];
        rank = std::isnan(own) ? params.top_k : rank + count_better(block[at], block.cols, col, label, own);
      }
    });
    correct += std::count_if(ranks, ranks + rows.size(), [&](Index rank) { return rank < params.top_k; });
  });
  *params.out = static_cast<float>(static_cast<double>(correct) / static_cast<double>(scores.rows));
}

void affine_channel(const AffineChannelParams& params) {
  if (params.x.sizes[2] == 0) return;
  // Rows of one element would fill no vector, so then the batch takes their place.
  const bool is_flat = params.x.sizes[2] == 1;
  const TensorView x = is_flat ? params.x.transposed(0, 2) : params.x;
  const TensorView out = is_flat ? params.out.transposed(0, 2) : params.out;
  const Index channels = x.sizes[1];
  Scratch scratch;
  const Tile weights = Tile::uninitialised(scratch, 2, channels);
  tile::load(weights, params.scale.matrix());
  tile::load(weights.row_range({1, 2}), params.bias.matrix());
  const Index grain = std::max(is_flat ? Tile::kPadding : 1, ceil_div(kElementsWorthATask, x.sizes[2] + 1));
  parallel_ranges(x.row_count(), grain, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; row += channels - row % channels) {
      const Range some{row % channels, std::min(channels, row % channels + rows.end - row)};
      scale_rows(out.select(0, row / channels).matrix().row_range(some),
                 x.select(0, row / channels).matrix().row_range(some), weights[0] + some.begin,
                 weights[1] + some.begin);
    }
  });
}

void batch_moments(const BatchMomentsParams& params) {
  const Index channels = params.x.sizes[1];
  if (channels == 0) return;
  const auto count = static_cast<double>(params.x.sizes[0] * params.x.sizes[2]);
  Scratch scratch;
  const PowerSums* sums = sum_powers(scratch, params.x);
  const Tile moments = Tile::uninitialised(scratch, 2, channels);
  for (Index channel = 0; channel < channels; ++channel) {
    moments[0][channel] = static_cast<float>(sums[channel].first / count);
    moments[1][channel] = static_cast<float>(sums[channel].second / count);
  }
  tile::store(params.mean.matrix(), moments);
  tile::store(params.mean_square.matrix(), moments.row_range({1, 2}));
}

void lars(const LarsParams& params) {
  const auto value = [](const TensorView& scalar) -> double { return element(scalar.matrix(), 0, 0); };
  const double size = norm(params.x);
  double rate =
      size == 0 ? 1 : value(params.trust) / (norm(params.gradient) / size + value(params.decay) + params.offset);
  // In this order of arguments, a NaN rate stays.
  const double highest = value(params.highest);
  rate = std::max(std::isnan(highest) ? highest : std::min(rate, highest), params.lowest);
  *params.out = static_cast<float>(rate);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(top_k_accuracy);
TEGULA_CPU_KERNEL(affine_channel);
TEGULA_CPU_KERNEL(batch_moments);
TEGULA_CPU_KERNEL(lars);
