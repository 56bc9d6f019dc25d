#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = x / sqrt(mean(x^2) + eps) * (weight_offset + weight) * silu(gate), along the last dimension.
struct RmsNormParams {
  TensorView x;         // [..., D]
  TensorView gate{};    // like x; optional
  TensorView weight{};  // [D]; optional
  TensorView out;       // like x
  float eps = 1e-6f;
  float weight_offset = 0;
  bool sigmoid_gate = false;  // in place of silu
};

// Each gradient is optional, and shaped like its argument.
struct RmsNormBackwardParams {
  RmsNormParams forward;  // whose `out` holds the gradient of the result
  TensorView d_x{};
  TensorView d_gate{};
  TensorView d_weight{};
};

TEGULA_API extern const Kernel<RmsNormParams> rms_norm;
TEGULA_API extern const Kernel<RmsNormBackwardParams> rms_norm_backward;

}  // namespace tegula
