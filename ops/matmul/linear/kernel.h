#pragma once

#include "core/activation.h"
#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = activation(x * weight' + bias).
struct LinearParams {
  TensorView x;       // [M, K]
  TensorView weight;  // [N, K], or the panels [P, depth, width] or [P, bytes] that pack_weight made of it
  TensorView bias{};  // [N] or [M, N]; optional
  TensorView out;     // [M, N]
  Activation activation = Activation::none;
  Index group_size = 0;  // of a quantised weight
};

// The gradients of x * weight' + bias, each optional and shaped like its argument.
struct LinearBackwardParams {
  TensorView x;       // read only for d_weight
  TensorView weight;  // read only for d_x. If it is packed, there is no d_weight.
  TensorView d_out;
  TensorView d_x{};
  TensorView d_weight{};
  TensorView d_bias{};
  Index group_size = 0;
};

struct PackWeightParams {
  TensorView weight;  // [E, N, K]
  // Contiguous. [E, P, depth, width] of the same type, as in gemm/gemm.h, or [E, P, bytes] of i8 or i4, as in
  // gemm/quantised.h.
  TensorView panels;
  Index group_size = 0;
};

TEGULA_API extern const Kernel<LinearParams> linear;
TEGULA_API extern const Kernel<LinearBackwardParams> linear_backward;
TEGULA_API extern const Kernel<PackWeightParams> pack_weight;

}  // namespace tegula
