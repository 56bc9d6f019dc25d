#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out[i] = x[0] + ... + x[i]. The error does not grow with the length, and the bits do not depend on the thread count.
struct PrefixSumParams {
  TensorView x;    // [n]
  TensorView out;  // [n]
};

TEGULA_API extern const Kernel<PrefixSumParams> prefix_sum;

}  // namespace tegula
