// Each row is read twice, the second time from the cache, while the next is on its way.

#include <algorithm>

#include "core/executor.h"
#include "norm/rms_norm/cpu_rows.h"
#include "simd/math.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

template <bool Gated>
void normalise_rows(const std::array<MatrixView, 3>& matrices, const Scaling scaling) {
  const auto& [xs, gates, outs] = matrices;
  const Index length = xs.cols;
  for (Index row = 0; row < xs.rows; ++row) {
    const RowStream x(xs, row);
    const RowStream gate(Gated ? gates : xs, row);
    const RowStream out(outs, row);
    const RowStream next(xs, std::min(row + 1, xs.rows - 1));
    Packet squares{};
    for (Index col = 0; col < length; col += kPacketLength) {
      squares = map_packets([](F32 value, F32 sum) { return simd::fma(value, value, sum); }, x.load(col), squares);
    }
    const float scale = scaling.inverse_rms(squares);
    for (Index col = 0; col < length; col += kPacketLength) {
      next.prefetch(col);
      Packet result =
          map_packets([scale](F32 y, F32 w) { return y * scale * w; }, x.load(col), load_packet(scaling.weight + col));
      if constexpr (Gated) {
        const Packet g = gate.load(col);
        result = scaling.sigmoid_gate ? map_packets([](F32 y, F32 z) { return y * simd::sigmoid(z); }, result, g)
                                      : map_packets([](F32 y, F32 z) { return y * simd::silu(z); }, result, g);
      }
      out.store(col, result);
    }
  }
}

}  // namespace

void rms_norm(const RmsNormParams& params) {
  const Index length = params.x.row_length();
  if (length == 0) return;
  const auto normalise = params.gate ? normalise_rows<true> : normalise_rows<false>;
  parallel_ranges(params.x.row_count(), kElementsWorthATask / length, [&](Range rows) {
    Scratch scratch;
    const Scaling scaling(scratch, params);
    stream_rows<2>(rows, std::array{&params.x, &params.gate, &params.out},
                   [&](const auto& matrices) { normalise(matrices, scaling); });
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(rms_norm);
