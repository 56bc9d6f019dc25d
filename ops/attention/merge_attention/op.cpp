#include <tuple>

#include "attention/merge_attention/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

MergeAttentionParams::Result views_of(const Tensor& out, const Tensor& lse) {
  const auto batched = [&](const Tensor& tensor) {
    return out.dim() == 3 ? Call::view(tensor).unsqueezed(0) : Call::view(tensor);
  };
  return {batched(out), batched(lse).transposed(1, 2)};
}

std::tuple<Tensor, Tensor> merge_attention(const Tensor& out_a, const Tensor& lse_a, const Tensor& out_b,
                                           const Tensor& lse_b) {
  Call call("merge_attention");
  call.expect_floats("out_a", out_a);
  const Shape shape = shape_of(out_a);
  if (shape.size() != 3 && shape.size() != 4) call.refuse("out_a", "[B, S, H, D] or [T, H, D]", to_text(shape));
  Shape lse_shape(shape.begin(), shape.end() - 1);
  std::swap(lse_shape.end()[-1], lse_shape.end()[-2]);
  call.expect_floats("lse_a", lse_a, lse_shape);
  call.expect_floats("out_b", out_b, shape);
  call.expect_floats("lse_b", lse_b, lse_shape);

  const Tensor out = Call::empty(shape, Call::dtype_of(out_a));
  const Tensor lse = Call::empty(lse_shape, DType::f32);
  Call::launch(tegula::merge_attention, {{views_of(out_a, lse_a), views_of(out_b, lse_b)}, views_of(out, lse)});
  return {out, lse};
}

TEGULA_OPERATOR(merge_attention, "(Tensor out_a, Tensor lse_a, Tensor out_b, Tensor lse_b) -> (Tensor, Tensor)");

}  // namespace
}  // namespace tegula::bridge
