// Each row is read twice, the second time from the cache, while the next is on its way.

#include <algorithm>
#include <cmath>

#include "core/executor.h"
#include "norm/rms_norm/kernel.h"
#include "simd/math.h"
#include "tile/rows.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

TEGULA_INLINE float sum_of_squares(const RowStream& x, Index length) {
  Packet sums{};
  for (Index col = 0; col < length; col += kPacketLength) {
    sums = map_packets([](F32 value, F32 sum) { return simd::fma(value, value, sum); }, x.load(col), sums);
  }
  F32 total{};
  TEGULA_UNROLL for (const F32& sum : sums) total += sum;
  return simd::sum(total);
}

struct Scaling {
  const float* weight;
  float count;  // of a row's elements, without any padding
  float eps;
  bool gated;
};

template <bool Gated>
void stream_rows(const MatrixView& xs, const MatrixView& gates, const MatrixView& outs, const Scaling scaling) {
  const Index length = xs.cols;
  for (Index row = 0; row < xs.rows; ++row) {
    const RowStream x(xs, row);
    const RowStream gate(gates, row);
    const RowStream out(outs, row);
    const RowStream next(xs, std::min(row + 1, xs.rows - 1));
    const float scale = 1 / std::sqrt(sum_of_squares(x, length) / scaling.count + scaling.eps);
    for (Index col = 0; col < length; col += kPacketLength) {
      next.prefetch(col);
      Packet result =
          map_packets([scale](F32 y, F32 w) { return y * scale * w; }, x.load(col), load_packet(scaling.weight + col));
      if constexpr (Gated) result = map_packets([](F32 y, F32 g) { return y * simd::silu(g); }, result, gate.load(col));
      out.store(col, result);
    }
  }
}

void normalise_rows(const MatrixView& x, const MatrixView& gate, const MatrixView& out, const Scaling& scaling) {
  const auto stream = scaling.gated ? stream_rows<true> : stream_rows<false>;
  if (streams_well(x) && streams_well(gate) && streams_well(out)) return stream(x, gate, out, scaling);

  // Enough rows for whole transposes, unless they would leave the second-level cache.
  const Index padded = round_up(x.cols, kPacketLength);
  const Index height = std::min(x.rows, std::clamp<Index>((Index{1} << 16) / padded, 1, Tile::kPadding));
  Scratch scratch;
  const Tile xs = Tile::zeros(scratch, height, padded);
  const Tile gates = scaling.gated ? Tile::zeros(scratch, height, padded) : xs;
  const Tile outs = Tile::uninitialised(scratch, height, padded);
  for (Index first = 0; first < x.rows; first += height) {
    const Range rows{first, std::min(x.rows, first + height)};
    tile::load(xs, x.row_range(rows));
    if (scaling.gated) tile::load(gates, gate.row_range(rows));
    stream(xs.corner(rows.size(), padded), gates, outs, scaling);
    tile::store(out.row_range(rows), outs);
  }
}

}  // namespace

void rms_norm(const RmsNormParams& params) {
  const Index length = params.x.row_length();
  if (length == 0) return;
  parallel_ranges(params.x.row_count(), kElementsWorthATask / length, [&](Range rows) {
    Scratch scratch;
    const Tile weight = Tile::zeros(scratch, 1, round_up(length, kPacketLength));
    if (params.weight) tile::load(weight, params.weight.matrix());
    const float offset = params.weight ? params.weight_offset : 1.0f;
    map_row(weight.data, length, [offset](F32 w) { return w + offset; }, weight.data);

    const auto normalise = [&](const MatrixView& x, const MatrixView& gate, const MatrixView& out) {
      normalise_rows(x, gate, out,
                     {weight.data, static_cast<float>(length), params.eps, static_cast<bool>(params.gate)});
    };
    for_each_row_run(rows, normalise, params.x, params.gate ? params.gate : params.x, params.out);
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(rms_norm);
