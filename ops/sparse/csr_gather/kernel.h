#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out[i] = values[i] * x[indices[i]]: the products of a sparse matrix with a vector, before each row's are summed.
struct CsrGatherParams {
  TensorView values;              // [m]
  TensorView indices;             // [m], each in [0, n)
  TensorView x;                   // [n]
  TensorView out;                 // [m]
  const char* op = "csr_gather";  // for errors
};

TEGULA_API extern const Kernel<CsrGatherParams> csr_gather;

}  // namespace tegula
