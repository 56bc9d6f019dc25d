#pragma once

// A packed weight as a tensor, for each op.cpp that takes one.

#include "gemm/gemm.h"
#include "gemm/quantised.h"
#include "torch/call.h"

namespace tegula::bridge {

// `experts` is empty for a weight [N, K], and holds E for a weight [E, N, K].
inline Shape panels_shape(Shape experts, DType dtype, Index out_features, Index in_features, Index group_size) {
  using gemm::CodeLayout;
  const Shape one = is_float(dtype) ? Shape{ceil_div(out_features, gemm::panel_width()),
                                            gemm::panel_depth(dtype, in_features), gemm::panel_width()}
                                    : Shape{CodeLayout::count_panels(out_features),
                                            CodeLayout(dtype, in_features, group_size).panel_bytes};
  for (const Index size : one) experts.push_back(size);
  return experts;
}

inline void expect_panels(Call& call, const char* name, const Tensor& panels, const Shape& experts, Index out_features,
                          Index in_features, Index group_size) {
  call.expect_dense(name, panels);
  const DType dtype = Call::dtype_of(panels);
  if (dtype != DType::i8 && dtype != DType::i4) call.expect_floats(name, panels);
  if (out_features < 0 || in_features < 0 || !panels.is_contiguous() ||
      shape_of(panels) != panels_shape(experts, dtype, out_features, in_features, group_size)) {
    call.refuse(name, "packed for the active instruction set", "panels of shape " + to_text(shape_of(panels)));
  }
}

}  // namespace tegula::bridge
