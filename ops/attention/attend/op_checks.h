#pragma once

#include "torch/call.h"

namespace tegula::bridge {

// Checks attn_mask against the shape of the scores.
inline TensorView mask_view(Call& call, const Tensor& mask, const Shape& scores, bool is_packed) {
  call.expect_dense("attn_mask", mask);
  std::int32_t dtype = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(mask.get(), &dtype));
  const bool is_boolean = dtype == aoti_torch_dtype_bool();
  if (!is_boolean) call.expect_floats("attn_mask", mask);

  const auto refuse = [&] {
    const std::string wanted = is_packed ? "[N, H, most queries, most keys]" : to_text(scores);
    call.refuse("attn_mask", "broadcastable to " + wanted, to_text(shape_of(mask)));
  };
  if (mask.dim() > 4) refuse();
  TensorView view = Call::view(mask);
  while (view.rank < 4) view = view.unsqueezed(0);
  // How long packed sequences are is for the launcher to see.
  for (int dim = 0; dim < (is_packed ? 2 : 4); ++dim) {
    if (view.sizes[dim] != 1 && view.sizes[dim] != scores[dim]) refuse();
  }
  if (is_boolean) view.dtype = DType::i8;
  return view;
}

}  // namespace tegula::bridge
