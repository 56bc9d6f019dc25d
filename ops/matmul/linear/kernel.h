#pragma once

#include "core/activation.h"
#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = activation(x * weight' + bias).
struct LinearParams {
  TensorView x;       // [M, K]
  TensorView weight;  // [N, K], or the panels [P, depth, width] that pack_weight made of it
  TensorView bias;    // [N] or [M, N]; optional
  TensorView out;     // [M, N]
  Activation activation = Activation::none;
};

// The gradients of x * weight' + bias, each optional and shaped like its argument.
struct LinearBackwardParams {
  TensorView x;       // read only for d_weight
  TensorView weight;  // read only for d_x. If it is packed, there is no d_weight.
  TensorView d_out;
  TensorView d_x;
  TensorView d_weight;
  TensorView d_bias;
};

struct PackWeightParams {
  TensorView weight;  // [E, N, K]
  TensorView panels;  // [E, P, depth, width], contiguous and of the same type; see gemm/gemm.h
};

TEGULA_API extern const Kernel<LinearParams> linear;
TEGULA_API extern const Kernel<LinearBackwardParams> linear_backward;
TEGULA_API extern const Kernel<PackWeightParams> pack_weight;

}  // namespace tegula
