#include "matmul/grouped_matmul/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// Returns the shape of the result.
Shape check(Call& call, const Tensor& a, const Tensor& b, const Tensor& offs) {
  call.expect_floats("a", a);
  call.expect_layout("a", a, "[M, K]");
  call.expect_floats("b", b);
  if ((b.dim() != 2 && b.dim() != 3) || b.size(-2) != a.size(1)) {
    const std::string depth = std::to_string(a.size(1));
    call.refuse("b", "[G, " + depth + ", N] or [" + depth + ", N] to match a", to_text(shape_of(b)));
  }
  call.expect_integers("offs", offs);
  call.expect_layout("offs", offs, "[G]");
  if (b.dim() == 2) return {offs.size(0), a.size(0), b.size(1)};
  call.expect_shape("offs", offs, {b.size(0)});
  return {a.size(0), b.size(2)};
}

Tensor grouped_matmul(const Tensor& a, const Tensor& b, const Tensor& offs) {
  Call call("grouped_matmul");
  const Shape shape = check(call, a, b, offs);
  Tensor out = Call::empty(shape, Call::dtype_of(a));
  Call::launch(tegula::grouped_matmul, {Call::view(a), Call::view(b), Call::view(offs), Call::view(out)});
  return out;
}

TensorView transposed(const Tensor& tensor) {
  const TensorView view = Call::view(tensor);
  return view.transposed(view.rank - 2, view.rank - 1);
}

// Each gradient is a grouped product too.
std::vector<Tensor> grouped_matmul_backward(const Tensor& d_out, const Tensor& a, const Tensor& b, const Tensor& offs,
                                            Index needed) {
  Call call("grouped_matmul_backward");
  call.expect_floats("d_out", d_out, check(call, a, b, offs));
  Gradients gradients(needed);
  const OptionalTensor d_a = gradients.next(a, Call::empty_like_matrices);
  const OptionalTensor d_b = gradients.next(b, Call::empty_like_matrices);

  const Tensor seed = Call::unexpanded(d_out);
  const auto multiply = [&](const TensorView& left, const TensorView& right, const TensorView& out) {
    Call::launch(tegula::grouped_matmul, {left, right, Call::view(offs), out});
  };
  if (d_a && b.dim() == 3) multiply(Call::view(seed), transposed(b), Call::view(d_a));
  if (d_a && b.dim() == 2) multiply(Call::view(b), transposed(seed), transposed(*d_a));
  if (d_b) multiply(transposed(a), Call::view(seed), Call::view(d_b));
  return gradients.list();
}

TEGULA_OPERATOR(grouped_matmul, "(Tensor a, Tensor b, Tensor offs) -> Tensor");
TEGULA_OPERATOR(grouped_matmul_backward, "(Tensor d_out, Tensor a, Tensor b, Tensor offs, int needed) -> Tensor[]");

}  // namespace
}  // namespace tegula::bridge
