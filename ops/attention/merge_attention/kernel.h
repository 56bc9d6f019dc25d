#pragma once

#include <array>

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// Joins the attention of the same queries to two sets of keys. A row whose lse is -infinity is not used.
struct MergeAttentionParams {
  struct Result {
    TensorView out;  // [B, S, H, D]
    TensorView lse;  // [B, S, H]
  };

  std::array<Result, 2> parts;
  Result merged;
};

TEGULA_API extern const Kernel<MergeAttentionParams> merge_attention;

}  // namespace tegula
