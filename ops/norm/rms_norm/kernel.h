#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = x / sqrt(mean(x^2) + eps) * (weight_offset + weight) * silu(gate), along the last dimension.
struct RmsNormParams {
  TensorView x;       // [..., D]
  TensorView gate;    // like x; optional
  TensorView weight;  // [D]; optional
  TensorView out;     // like x
  float eps = 1e-6f;
  float weight_offset = 0;
};

TEGULA_API extern const Kernel<RmsNormParams> rms_norm;

}  // namespace tegula
