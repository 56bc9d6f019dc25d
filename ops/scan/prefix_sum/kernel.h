#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out[i] = x[0] + ... + x[i]. Long sums are as accurate as short ones, and the same on any number of threads.
struct PrefixSumParams {
  TensorView x;    // [n]
  TensorView out;  // [n]
};

TEGULA_API extern const Kernel<PrefixSumParams> prefix_sum;

}  // namespace tegula
