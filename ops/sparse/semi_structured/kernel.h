#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = x W' + bias, where W [N, K] keeps two weights of every four in a row.
struct SemiStructuredParams {
  TensorView x;         // [M, K]
  TensorView kept;      // [N, K / 2], in the order of their columns
  TensorView metadata;  // contiguous bytes [N, K / 4], whose low four bits mark the two columns that are kept
  TensorView bias{};    // [N]; optional
  TensorView out;       // [M, N]
};

TEGULA_API extern const Kernel<SemiStructuredParams> semi_structured_linear;

}  // namespace tegula
