#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// Along the last dimension, with h = x + residual in fp32, less its mean if `centred`:
//   y = (h / sqrt(mean(h^2) + eps) * (weight_offset + weight) + bias) * smooth
// y goes either to `out`, or to `codes` and `scales`, as dynamic_quant would give them.
struct FusedNormParams {
  TensorView x;           // [..., D]
  TensorView residual{};  // like x; optional
  TensorView weight{};    // [D]; optional
  TensorView bias{};      // [D]; optional, and only if centred
  TensorView smooth{};    // [D]; optional
  TensorView total;       // like x; gets x + residual, and is given with the residual
  TensorView out;         // like x
  TensorView codes;       // int8 [rows, D], contiguous
  TensorView scales;      // fp32 [rows], contiguous
  float eps = 1e-6f;
  float weight_offset = 0;
  bool centred = false;
};

TEGULA_API extern const Kernel<FusedNormParams> fused_norm;

}  // namespace tegula
