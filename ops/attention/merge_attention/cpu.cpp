#include <algorithm>
#include <limits>

#include "attention/merge_attention/kernel.h"
#include "core/executor.h"
#include "simd/math.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

constexpr float kNoKeys = -std::numeric_limits<float>::infinity();

// For up to a packet of rows.
void merge_rows(const MatrixView& a, const MatrixView& lse_a, const MatrixView& b, const MatrixView& lse_b,
                const MatrixView& out, const MatrixView& lse) {
  const Packet first = RowStream(lse_a.transposed(), 0).load(0);
  const Packet second = RowStream(lse_b.transposed(), 0).load(0);
  const auto share_of = [](F32 own, F32 other) { return own == kNoKeys ? F32{} : simd::sigmoid(own - other); };
  using Shares = std::array<float, kPacketLength>;
  const auto shares_a = simd::bits_as<Shares>(map_packets(share_of, first, second));
  const auto shares_b = simd::bits_as<Shares>(map_packets(share_of, second, first));
  const auto log_of_sum = [](F32 x, F32 y) {
    return ((x == kNoKeys) & (y == kNoKeys)) ? x : simd::max(x, y) + simd::softplus(-simd::abs(x - y));
  };
  RowStream(lse.transposed(), 0).store(0, map_packets(log_of_sum, first, second));

  for (Index row = 0; row < out.rows; ++row) {
    const RowStream from_a(a, row);
    const RowStream from_b(b, row);
    const RowStream to(out, row);
    const float share_a = shares_a[row];
    const float share_b = shares_b[row];
    const auto mix = [=](F32 x, F32 y) { return simd::fma(x, simd::broadcast(share_a), y * share_b); };
    for (Index col = 0; col < out.cols; col += kPacketLength) {
      to.store(col, map_packets(mix, share_a == 0 ? Packet{} : from_a.load(col),
                                share_b == 0 ? Packet{} : from_b.load(col)));
    }
  }
}

}  // namespace

void merge_attention(const MergeAttentionParams& params) {
  const auto& a = params.parts[0];
  const auto& b = params.parts[1];
  const TensorView& out = params.merged.out;
  parallel_ranges(out.row_count(), kElementsWorthATask / std::max<Index>(out.row_length(), 1), [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; row += kPacketLength) {
      for_each_row_run({row, std::min(row + kPacketLength, rows.end)}, merge_rows, a.out, a.lse.unsqueezed(3), b.out,
                       b.lse.unsqueezed(3), out, params.merged.lse.unsqueezed(3));
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(merge_attention);
