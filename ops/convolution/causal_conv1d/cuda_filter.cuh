#pragma once

// What the kernels for short filters share. Every kernel adds the taps to the bias from the oldest on, so a token gets
// the same bits from each.

#include <array>
#include <cstdint>
#include <numbers>

#include "convolution/causal_conv1d/kernel.h"
#include "cuda/elements.cuh"
#include "cuda/math.cuh"
#include "cuda/queue.h"

namespace tegula::cuda {

// The widest filter that registers hold.
inline constexpr int kTaps = 4;

// These two write `out` alone, as if the history were zeros. They are named after the dimension that is dense.
void convolve_along_channels(const CausalConv1dParams& params, Queue& queue);
void convolve_along_tokens(const CausalConv1dParams& params, Queue& queue);

// One token, which is shifted into the history in place.
bool can_step(const CausalConv1dParams& params);
void step(const CausalConv1dParams& params, Queue& queue);

// Holds a count within [0, most], after which 32 bits serve.
TEGULA_DEVICE int within(Index count, int most) {
  return static_cast<int>(count < 0 ? 0 : count < most ? count : most);
}

// Which taps count, for up to 8 tokens in a row. A tap's lag is how far it looks back. Padding sees not even itself.
template <bool Packed>
class Visibility {
 public:
  static constexpr int kMostTokens = 32 / kTaps;

  TEGULA_DEVICE explicit Visibility(const CausalConv1dParams& params)
      : width_(static_cast<int>(params.weight.sizes[1])) {}

  // The tokens may reach beyond either end of x.
  template <int Tokens>
  TEGULA_DEVICE void look_up(const TensorView& seq_idx, Index batch, Index first) {
    static_assert(Tokens <= kMostTokens);
    if constexpr (Packed) {
      const Index oldest = first - (kTaps - 1);
      const int begin = within(-oldest, kTaps - 1 + Tokens);
      const int end = within(seq_idx.sizes[1] - oldest, kTaps - 1 + Tokens);
      std::array<Index, kTaps - 1 + Tokens> numbers{};
      const auto load_numbers = [&](const auto* row) {
        row += offset_of(seq_idx, batch, oldest);
        TEGULA_UNROLL
        for (int i = 0; i < kTaps - 1 + Tokens; ++i, row = advanced(row, seq_idx.strides[1])) {
          if (i >= begin && i < end) numbers[i] = *row;
        }
      };
      seq_idx.dtype == DType::i32 ? load_numbers(static_cast<const std::int32_t*>(seq_idx.data))
                                  : load_numbers(static_cast<const std::int64_t*>(seq_idx.data));
      bits_ = 0;
      TEGULA_UNROLL
      for (int token = 0; token < Tokens; ++token) {
        const Index own = numbers[kTaps - 1 + token];
        TEGULA_UNROLL
        for (int lag = 0; lag < kTaps; ++lag) {
          if (lag == 0 ? own >= 0 : numbers[kTaps - 1 + token - lag] == own) bits_ |= 1u << (kTaps * token + lag);
        }
      }
      bits_ &= ((1u << width_) - 1) * 0x11111111;
    }
  }

  TEGULA_DEVICE bool sees(int token, int lag) const {
    return Packed ? (bits_ >> (kTaps * token + lag) & 1) != 0 : lag == 0 || lag < width_;
  }

 private:
  int width_;
  Word bits_ = 0;
};

// A channel's weights by lag, and its bias.
struct Filter {
  std::array<float, kTaps> weights;
  float bias;

  // `taps` ends with the token itself. One that does not count is skipped and not multiplied by 0, as it may be NaN.
  template <bool Packed>
  TEGULA_DEVICE float apply(const float* taps, const Visibility<Packed>& visibility, int token) const {
    float sum = bias;
    TEGULA_UNROLL
    for (int lag = kTaps - 1; lag >= 0; --lag) {
      if (lag == 0 || visibility.sees(token, lag)) sum = fmaf(weights[lag], taps[kTaps - 1 - lag], sum);
    }
    return visibility.sees(token, 0) ? sum : 0;
  }
};

// The filters of `count` channels that lie `spacing` apart. Any further ones repeat the last.
template <int Most>
TEGULA_DEVICE std::array<Filter, Most> load_filters(const CausalConv1dParams& params, Index channel, int spacing = 1,
                                                    int count = Most) {
  const TensorView& bias = params.bias;
  std::array<Word, Most> biases{};
  if (bias) {
    with_float_type(bias.dtype, [&]<DType Type> {
      const Stored<Type>* own = elements_of<Type>(bias) + offset_of(bias, channel);
      TEGULA_UNROLL
      for (int i = 0; i < Most; ++i, own += i < count ? spacing * bias.strides[0] : 0) biases[i] = *own;
    });
  }

  const TensorView& weight = params.weight;
  const int width = static_cast<int>(weight.sizes[1]);
  std::array<Filter, Most> filters;
  with_float_type(weight.dtype, [&]<DType Type> {
    const Stored<Type>* newest = elements_of<Type>(weight) + offset_of(weight, channel, width - 1);
    TEGULA_UNROLL
    for (int i = 0; i < Most; ++i, newest += i < count ? spacing * weight.strides[0] : 0) {
      const Stored<Type>* tap = newest;
      TEGULA_UNROLL
      for (int lag = 0; lag < kTaps; ++lag, tap -= lag < width ? weight.strides[1] : 0) {
        filters[i].weights[lag] = widen(*tap, Type);
      }
    }
  });
  with_float_type(bias.dtype, [&]<DType Type> {
    TEGULA_UNROLL
    for (int i = 0; i < Most; ++i) filters[i].bias = widen(biases[i], Type);
  });
  return filters;
}

// Half the instructions of silu(). Scaling the exponent rounds it once more, as each tap has already done.
TEGULA_DEVICE float silu_of_sum(float sum) {
  return sum * reciprocal(1 + power_of_two(-std::numbers::log2e_v<float> * sum));
}

template <int Length>
TEGULA_DEVICE void activate(Floats<Length>& sums, bool is_silu) {
  if (!is_silu) return;
  TEGULA_UNROLL
  for (int i = 0; i < Length; ++i) sums[i] = silu_of_sum(sums[i]);
}

}  // namespace tegula::cuda
