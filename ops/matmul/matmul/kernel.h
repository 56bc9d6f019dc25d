#pragma once

#include <span>

#include "core/launcher.h"
#include "core/tensor_view.h"
#include "gemm/problem.h"

namespace tegula {

// out = a * b for each item of a batch of any rank. The matrices are the first item's, each of any float type and
// strides.
struct MatmulParams {
  MatrixView a;    // [M, K]
  MatrixView b;    // [K, N]
  MatrixView out;  // [M, N]
  std::span<const gemm::BatchAxis> batches{};
};

TEGULA_API extern const Kernel<MatmulParams> matmul;

}  // namespace tegula
