#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = x / (1 + beta * |x|). Both have the same number of rows, of the same length.
struct NewOpParams {
  TensorView x;
  TensorView out;
  float beta = 1;
};

TEGULA_API extern const Kernel<NewOpParams> new_op_kernel;

}  // namespace tegula
