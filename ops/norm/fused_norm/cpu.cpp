// A row is read from memory once, into fp32. The other passes work on that copy, while the next row is on its way.

#include <algorithm>
#include <cmath>

#include "core/executor.h"
#include "norm/fused_norm/kernel.h"
#include "tile/quantise_row.h"
#include "tile/rows.h"
#include "tile/stream_rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

TEGULA_INLINE Packet plus(const Packet& a, const Packet& b) {
  return map_packets([](F32 u, F32 v) { return u + v; }, a, b);
}

TEGULA_INLINE Packet plus_squares(const Packet& sums, const Packet& values) {
  return map_packets([](F32 sum, F32 value) { return simd::fma(value, value, sum); }, sums, values);
}

// vector + offset, followed by zeros up to a whole packet. An absent vector counts as zeros.
float* channel_values(Scratch& scratch, const TensorView& vector, Index length, float offset = 0) {
  const Tile row = Tile::zeros(scratch, 1, round_up(length, kPacketLength));
  if (vector) tile::load(row, vector.matrix());
  if (offset != 0) {
    map_row(row.data, length, [offset](F32 value) { return value + offset; }, row.data);
    std::fill(row.data + length, row.data + row.cols, 0.0f);
  }
  return row.data;
}

struct Moments {
  float mean;
  float variance;
};

// Subtracts an estimate of the mean, and returns the moments of what is left. Near the estimate the differences are
// exact, so a large mean costs no digits.
TEGULA_INLINE Moments centre(float* row, Index length, float estimate) {
  std::fill(row + length, row + round_up(length, kPacketLength), estimate);
  Packet sums{};
  Packet squares{};
  for (Index col = 0; col < length; col += kPacketLength) {
    const Packet rest = map_packets([estimate](F32 value) { return value - estimate; }, load_packet(row + col));
    store_packet(row + col, rest);
    sums = plus(sums, rest);
    squares = plus_squares(squares, rest);
  }
  const auto count = static_cast<float>(length);
  const float mean = sum_packet(sums) / count;
  return {mean, std::max(sum_packet(squares) / count - mean * mean, 0.0f)};
}

template <bool Centred>
void normalise_rows(const FusedNormParams& params, Range rows) {
  const Index length = params.x.row_length();
  Scratch scratch;
  float* weight = channel_values(scratch, params.weight, length, params.weight ? params.weight_offset : 1.0f);
  float* bias = Centred ? channel_values(scratch, params.bias, length) : nullptr;
  if (params.smooth) {
    const float* smooth = channel_values(scratch, params.smooth, length);
    const auto times = [](F32 a, F32 b) { return a * b; };
    map_row(weight, length, times, weight, smooth);
    if constexpr (Centred) map_row(bias, length, times, bias, smooth);
  }
  const Tile copy = Tile::uninitialised(scratch, 1, round_up(length, kPacketLength));
  Index done = rows.begin;

  const auto normalise = [&, weight, bias, copy, length](const std::array<MatrixView, 4>& matrices) {
    const auto& [xs, residuals, totals, outs] = matrices;
    const bool adds = static_cast<bool>(params.residual);
    const auto count = static_cast<float>(length);
    for (Index row = 0; row < xs.rows; ++row, ++done) {
      const RowStream x(xs, row);
      const RowStream residual(adds ? residuals : xs, row);
      const RowStream total(adds ? totals : xs, row);
      Packet sums{};
      for (Index col = 0; col < length; col += kPacketLength) {
        Packet values = x.load(col);
        if (adds) {
          values = plus(values, residual.load(col));
          total.store(col, values);
        }
        store_packet(copy.data + col, values);
        sums = Centred ? plus(sums, values) : plus_squares(sums, values);
      }
      const float average = sum_packet(sums) / count;
      const Moments moments = Centred ? centre(copy.data, length, average) : Moments{0, average};
      const float scale = 1 / std::sqrt(moments.variance + params.eps);

      const RowStream out = params.out ? RowStream(outs, row) : RowStream(copy, 0);
      const RowStream next(xs, std::min(row + 1, xs.rows - 1));
      const RowStream next_residual(adds ? residuals : xs, std::min(row + 1, xs.rows - 1));
      for (Index col = 0; col < length; col += kPacketLength) {
        next.prefetch(col);
        if (adds) next_residual.prefetch(col);
        const Packet values = load_packet(copy.data + col);
        const Packet weights = load_packet(weight + col);
        if (Centred) {
          const auto affine = [=](F32 h, F32 w, F32 b) { return simd::fma((h - moments.mean) * scale, w, b); };
          out.store(col, map_packets(affine, values, weights, load_packet(bias + col)));
        } else {
          out.store(col, map_packets([scale](F32 h, F32 w) { return h * scale * w; }, values, weights));
        }
      }
      if (params.codes) {
        auto* codes = static_cast<std::int8_t*>(params.codes.data) + done * length;
        static_cast<float*>(params.scales.data)[done] = quantise_row(codes, out, next, length);
      }
    }
  };
  stream_rows<2>(rows, std::array{&params.x, &params.residual, &params.total, &params.out}, normalise);
}

}  // namespace

void fused_norm(const FusedNormParams& params) {
  const Index length = params.x.row_length();
  if (length == 0) {
    if (params.scales) std::fill_n(static_cast<float*>(params.scales.data), params.x.row_count(), 0.0f);
    return;
  }
  const auto normalise = params.centred ? normalise_rows<true> : normalise_rows<false>;
  parallel_ranges(params.x.row_count(), kElementsWorthATask / length, [&](Range rows) { normalise(params, rows); });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(fused_norm);
