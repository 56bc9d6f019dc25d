#include <string>

#include "sparse/semi_structured/kernel.h"
#include "torch/any_type.h"

namespace tegula::bridge {
namespace {

Tensor semi_structured_linear(const Tensor& x, const Tensor& w_compressed, const Tensor& metadata,
                              const OptionalTensor& bias, Index m, Index k) {
  Call call("semi_structured_linear");
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., k]");
  if (k != x.size(-1) || k % 4 != 0) {
    call.refuse("k", "a multiple of 4, and the last size of x, " + std::to_string(x.size(-1)), std::to_string(k));
  }
  if (m < 0) call.refuse("m", "at least 0", std::to_string(m));
  call.expect_floats("w_compressed", w_compressed, {m, k / 2});
  expect_type(call, "metadata", metadata, aoti_torch_dtype_uint8(), "uint8");
  call.expect_shape("metadata", metadata, {m, k / 4});
  call.expect_floats("bias", bias, {m});
  Shape shape = shape_of(x);
  shape.back() = m;
  Tensor out = Call::empty(shape, Call::dtype_of(x));
  Call::launch(tegula::semi_structured_linear,
               {call.rows(x, 1), Call::view(w_compressed), movable_view(made_contiguous(metadata)), Call::view(bias),
                call.rows(out, 1)});
  return out;
}

TEGULA_OPERATOR(semi_structured_linear,
                "(Tensor x, Tensor w_compressed, Tensor metadata, Tensor? bias, int m, int k) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
