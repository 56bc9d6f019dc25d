// With r the inverse root mean square, n = r x and u = d_out silu(gate), or likewise with a sigmoid:
//   d_x = r (u w - n mean(u w n)),   d_gate = d_out silu'(gate) n w,   d_weight = the sum over rows of u n.
// A first pass over a row finds r and the mean, and a second writes the gradients. Each task sums its own d_weight.

#include <algorithm>

#include "core/executor.h"
#include "gemm/gemm.h"
#include "norm/rms_norm/cpu_rows.h"
#include "simd/math.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

// `gated` has two rows, which carry d_out times silu(gate) and times its slope from one pass to the other.
template <bool Gated>
void differentiate_rows(const std::array<MatrixView, 5>& matrices, const Scaling scaling, const Tile gated,
                        float* d_weight) {
  const auto& [xs, gates, d_outs, d_xs, d_gates] = matrices;
  const Index length = xs.cols;
  const auto times = [](F32 a, F32 b) { return a * b; };
  const auto add_product = [](F32 a, F32 b, F32 sum) { return simd::fma(a, b, sum); };
  for (Index row = 0; row < xs.rows; ++row) {
    const RowStream x(xs, row);
    const RowStream gate(Gated ? gates : xs, row);
    const RowStream d_out(d_outs, row);
    Packet squares{};
    Packet products{};
    for (Index col = 0; col < length; col += kPacketLength) {
      const Packet values = x.load(col);
      Packet u = d_out.load(col);
      if constexpr (Gated) {
        const Packet g = gate.load(col);
        Packet sloped;
        TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) {
          const auto [value, slope] =
              scaling.sigmoid_gate ? simd::sigmoid_and_slope(g[index]) : simd::silu_and_slope(g[index]);
          sloped[index] = u[index] * slope;
          u[index] *= value;
        }
        store_packet(gated[0] + col, u);
        store_packet(gated[1] + col, sloped);
      }
      squares = map_packets(add_product, values, values, squares);
      products = map_packets(add_product, map_packets(times, u, load_packet(scaling.weight + col)), values, products);
    }
    const float scale = scaling.inverse_rms(squares);
    const float mean = sum_packet(products) * scale / scaling.count;

    const Index next = std::min(row + 1, xs.rows - 1);
    const RowStream next_x(xs, next);
    const RowStream next_d_out(d_outs, next);
    const RowStream d_x(d_xs.data != nullptr ? d_xs : xs, row);
    const RowStream d_gate(d_gates.data != nullptr ? d_gates : xs, row);
    for (Index col = 0; col < length; col += kPacketLength) {
      next_x.prefetch(col);
      next_d_out.prefetch(col);
      const Packet n = map_packets([scale](F32 value) { return value * scale; }, x.load(col));
      const Packet u = Gated ? load_packet(gated[0] + col) : d_out.load(col);
      const Packet w = load_packet(scaling.weight + col);
      if (d_xs.data != nullptr) {
        d_x.store(col,
                  map_packets([=](F32 uw, F32 y) { return (uw - y * mean) * scale; }, map_packets(times, u, w), n));
      }
      if (Gated && d_gates.data != nullptr) {
        d_gate.store(col, map_packets(times, load_packet(gated[1] + col), map_packets(times, n, w)));
      }
      if (d_weight != nullptr)
        store_packet(d_weight + col, map_packets(add_product, u, n, load_packet(d_weight + col)));
    }
  }
}

}  // namespace

void rms_norm_backward(const RmsNormBackwardParams& params) {
  const RmsNormParams& forward = params.forward;
  const Index length = forward.x.row_length();
  const Index rows = forward.x.row_count();
  if (length == 0) return;
  const Index padded = round_up(length, kPacketLength);
  const Index tasks =
      std::min(rows, std::clamp<Index>(rows * length / kElementsWorthATask, 1, Index{4} * thread_count()));
  const auto differentiate = forward.gate ? differentiate_rows<true> : differentiate_rows<false>;

  Scratch shared;
  const Tile sums = Tile::uninitialised(shared, params.d_weight ? tasks : 0, padded);
  parallel_for(tasks, [&](Index task) {
    Scratch scratch;
    const Scaling scaling(scratch, forward);
    const Tile gated = Tile::uninitialised(scratch, forward.gate ? 2 : 0, padded);
    float* d_weight = params.d_weight ? sums[task] : nullptr;
    if (d_weight != nullptr) std::fill_n(d_weight, padded, 0.0f);
    stream_rows<3>(share(rows, tasks, task),
                   std::array{&forward.x, &forward.gate, &forward.out, &params.d_x, &params.d_gate},
                   [&](const auto& matrices) { differentiate(matrices, scaling, gated, d_weight); });
  });
  if (params.d_weight) gemm::sum_rows(params.d_weight.matrix(), sums.corner(tasks, length));
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(rms_norm_backward);
