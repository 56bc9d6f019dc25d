#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out[b, c, t] = activation(bias[c] + sum over w of weight[c, w] * x[b, c, t - (W - 1) + w]), with `history` before x.
struct CausalConv1dParams {
  TensorView x;          // [B, C, T]
  TensorView weight;     // [C, W]
  TensorView bias{};     // [C]; optional
  TensorView seq_idx{};  // [B, T]; optional. A token sees only tokens with its number, and gives 0 if that is negative.
  TensorView history{};  // [B, C, S] with S >= W - 1; optional, zeros by default
  TensorView out;        // [B, C, T]
  TensorView
      new_history{};  // [B, C, S]; optional. The last S tokens of history and x together. May be `history` itself.
  bool silu = false;  // the activation
};

// Each gradient is optional, and shaped like its argument. Histories hold W - 1 tokens.
struct CausalConv1dBackwardParams {
  CausalConv1dParams forward;  // whose `out` and optional `new_history` hold the gradients of those results
  TensorView d_x{};
  TensorView d_weight{};
  TensorView d_bias{};
  TensorView d_history{};
};

TEGULA_API extern const Kernel<CausalConv1dParams> causal_conv1d;
TEGULA_API extern const Kernel<CausalConv1dBackwardParams> causal_conv1d_backward;

}  // namespace tegula
