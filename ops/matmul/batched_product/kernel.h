#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out[i] = a[i] * b[i], each of any float type and strides. For a square, b is the same view as a.
struct BatchedProductParams {
  TensorView a;    // [count, M, K]
  TensorView b;    // [count, K, N]
  TensorView out;  // [count, M, N]
};

TEGULA_API extern const Kernel<BatchedProductParams> batched_product;

}  // namespace tegula
