#pragma once

// What the forward and backward passes share.

#include "convolution/causal_conv1d/kernel.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {

// The window and its output stay in the first-level cache.
inline constexpr Index kBlockElements = 2048;
inline constexpr Index kBlockTokens = 16;

// [tokens, channels] of one batch entry.
inline MatrixView tokens_of(const TensorView& tensor, Index batch, Range channels) {
  return tensor.select(0, batch).matrix().transposed().col_range(channels);
}

// Marks those of `others` that lie in the same sequence as `token`, unless that is padding, for which it returns false.
inline bool mark_visible(bool* visible, const TensorView& numbers, Index token, Range others) {
  const Index own = numbers.integer(token);
  for (Index other = others.begin; other < others.end; ++other) {
    *visible++ = own >= 0 && other >= 0 && other < numbers.sizes[0] && numbers.integer(other) == own;
  }
  return own >= 0;
}

// out = finish(bias + the weighted sum of the visible rows of `taps`, column). Whole packets keep several activations
// in flight.
template <class Finish>
TEGULA_INLINE void convolve_token(float* out, const Tile taps, const Tile weight, const float* bias,
                                  const bool* visible, Finish finish) {
  for (Index col = 0; col < taps.cols; col += kPacketLength) {
    Packet sums = bias != nullptr ? load_packet(bias + col) : Packet{};
    for (Index tap = 0; tap < taps.rows; ++tap) {
      if (visible != nullptr && !visible[tap]) continue;
      const auto add_tap = [](simd::F32 x, simd::F32 w, simd::F32 sum) { return simd::fma(x, w, sum); };
      sums = map_packets(add_tap, load_packet(taps[tap] + col), load_packet(weight[tap] + col), sums);
    }
    store_packet(out + col, finish(sums, col));
  }
}

}  // namespace tegula::TEGULA_ISA
