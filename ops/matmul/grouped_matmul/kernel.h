#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// A product for each group g, which is [offs[g - 1], offs[g]) from 0 on. The rank of b says what is cut:
//   b [G, K, N]  the rows of a and of out [M, N]. Rows of out past the last end are zero.
//   b [K, N]     K, which gives out [G, M, N].
struct GroupedMatmulParams {
  TensorView a;  // [M, K]
  TensorView b;
  TensorView offs;  // [G], int32 or int64
  TensorView out;
};

TEGULA_API extern const Kernel<GroupedMatmulParams> grouped_matmul;

}  // namespace tegula
