#pragma once

#include "core/activation.h"
#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = activation(x * weight' + bias).
struct LinearParams {
  TensorView x;       // [M, K]
  TensorView weight;  // [N, K], or the panels [P, depth, width] that pack_weight made of it
  TensorView bias;    // [N]; optional
  TensorView out;     // [M, N]
  Activation activation = Activation::none;
};

struct PackWeightParams {
  TensorView weight;  // [E, N, K]
  TensorView panels;  // [E, P, depth, width], contiguous and of the same type; see gemm/gemm.h
};

TEGULA_API extern const Kernel<LinearParams> linear;
TEGULA_API extern const Kernel<PackWeightParams> pack_weight;

}  // namespace tegula
