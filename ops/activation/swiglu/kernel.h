#pragma once

#include "core/activation.h"
#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = silu(gate) * up. All three have the same number of rows, of the same length.
struct SwigluParams {
  TensorView gate;
  TensorView up;
  TensorView out;
};

// The same holds for these. Either gradient is optional.
struct SwigluBackwardParams {
  TensorView gate;
  TensorView up;
  TensorView d_out;
  TensorView d_gate{};
  TensorView d_up{};
};

// out = activation(x) * up, likewise.
struct ActivateParams {
  TensorView x;
  TensorView up{};  // optional
  TensorView out;
  Activation activation = Activation::silu;  // or gelu, or gelu_tanh
};

TEGULA_API extern const Kernel<SwigluParams> swiglu;
TEGULA_API extern const Kernel<SwigluBackwardParams> swiglu_backward;
TEGULA_API extern const Kernel<ActivateParams> activate;

}  // namespace tegula
