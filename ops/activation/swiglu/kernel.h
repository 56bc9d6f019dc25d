#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = silu(gate) * up. All three have the same number of rows, of the same length.
struct SwigluParams {
  TensorView gate;
  TensorView up;
  TensorView out;
};

TEGULA_API extern const Kernel<SwigluParams> swiglu;

}  // namespace tegula
