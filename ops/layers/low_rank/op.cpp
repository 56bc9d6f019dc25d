// A LoRA adapter as one call, for `accelerate`: out = base + (x down') up'. Adapters are usually fp32 in a bf16 model.
// Here only the few columns between the two products are, so no wide tensor is ever cast, scaled or added on its own.

#include "matmul/linear/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

void check(Call& call, const Tensor& base, const Tensor& x, const Tensor& down, const Tensor& up) {
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., K]");
  call.expect_floats("down", down);
  call.expect_layout("down", down, "[R, K]");
  call.expect_shape("down", down, {down.size(0), x.size(-1)});
  call.expect_floats("up", up);
  call.expect_layout("up", up, "[N, R]");
  call.expect_shape("up", up, {up.size(0), down.size(0)});
  Shape shape = shape_of(x);
  shape.back() = up.size(0);
  call.expect_floats("base", base, shape);
}

Tensor empty_narrow(const TensorView& rows, const Tensor& down) {
  return Call::empty({rows.sizes[0], down.size(0)}, DType::f32);
}

Tensor project_down(const TensorView& rows, const Tensor& down) {
  Tensor narrow = empty_narrow(rows, down);
  Call::launch(linear, {rows, Call::view(down), {}, Call::view(narrow)});
  return narrow;
}

Tensor add_low_rank(const Tensor& base, const Tensor& x, const Tensor& down, const Tensor& up) {
  Call call("add_low_rank");
  check(call, base, x, down, up);
  const Tensor narrow = project_down(call.rows(x, 1), down);
  Tensor out = Call::empty(shape_of(base), Call::dtype_of(base));
  Call::launch(linear, {Call::view(narrow), Call::view(up), call.rows(base, 1), call.rows(out, 1)});
  return out;
}

std::vector<Tensor> add_low_rank_backward(const Tensor& d_out, const Tensor& base, const Tensor& x, const Tensor& down,
                                          const Tensor& up, Index needed) {
  Call call("add_low_rank_backward");
  check(call, base, x, down, up);
  call.expect_floats("d_out", d_out, shape_of(base));
  Gradients gradients(needed);
  const OptionalTensor d_x = gradients.next(x);
  const OptionalTensor d_down = gradients.next(down);
  const OptionalTensor d_up = gradients.next(up);

  const TensorView rows = call.rows(x, 1);
  const OptionalTensor narrow = d_up ? OptionalTensor(project_down(rows, down)) : std::nullopt;
  const Tensor d_narrow = empty_narrow(rows, down);
  Call::launch(linear_backward,
               {Call::view(narrow), Call::view(up), call.rows(d_out, 1), Call::view(d_narrow), Call::view(d_up), {}});
  Call::launch(linear_backward,
               {rows, Call::view(down), Call::view(d_narrow), call.rows(d_x, 1), Call::view(d_down), {}});
  return gradients.list();
}

TEGULA_OPERATOR(add_low_rank, "(Tensor base, Tensor x, Tensor down, Tensor up) -> Tensor");
TEGULA_OPERATOR(add_low_rank_backward,
                "(Tensor d_out, Tensor base, Tensor x, Tensor down, Tensor up, int needed) -> Tensor[]");

}  // namespace
}  // namespace tegula::bridge
