#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"
#include "linear_attention/tri_inv/methods.h"

namespace tegula {

// out = (I + a part of m)^-1, for each chunk of n rows. A batch of square matrices has S = n. Chunks restart with each
// sequence; a short one of c rows inverts its first c columns, and the others come out as zero.
struct TriInvParams {
  TensorView m{};           // [B, H, S, n]
  TensorView out{};         // [B, H, S, n], of any float type
  TensorView cu_seqlens{};  // [N + 1], with B = 1; optional
  // Only Newton-Schulz and the Neumann series take the whole. They are meant for either triangle, with zeros elsewhere.
  MatrixPart part = MatrixPart::lower;
  InverseMethod method = InverseMethod::column_sweep;
  // Newton-Schulz takes this many steps from I / scale, where scale > 1/2.
  Index steps = 0;
  float scale = 1;
  const char* op = "unit_tri_inv";  // for errors
  bool may_choose = false;          // whether a target may take another stable method, which suits it better
};

// With X the inverse, d_m is the strict triangle of -X' d_out X', and zero elsewhere. All three are [count, n, n].
struct TriInvBackwardParams {
  TensorView m;
  TensorView d_out;
  TensorView d_m;
  bool upper = false;
};

TEGULA_API extern const Kernel<TriInvParams> tri_inv;
TEGULA_API extern const Kernel<TriInvBackwardParams> tri_inv_backward;

}  // namespace tegula
