#include "matmul/batched_product/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor pto_simple_matmul(const Tensor& a, const Tensor& b) {
  Call call("pto_simple_matmul");
  call.expect_floats("a", a);
  call.expect_layout("a", a, "[..., M, K]");
  call.expect_floats("b", b);
  call.expect_layout("b", b, "[..., K, N]");
  Shape shape = shape_of(a);
  shape.end()[-2] = a.size(-1);
  shape.back() = b.size(-1);
  call.expect_shape("b", b, shape);

  shape.end()[-2] = a.size(-2);
  Tensor out = Call::empty(shape, DType::f32);
  Call::launch(batched_product, {call.matrices(a), call.matrices(b), call.matrices(out)});
  return out;
}

Tensor pto_batch_matrix_square(const Tensor& x) {
  Call call("pto_batch_matrix_square");
  call.expect_floats("x", x);
  call.expect_squares("x", x);
  Tensor out = Call::empty(shape_of(x), DType::f32);
  const TensorView matrices = call.matrices(x);
  Call::launch(batched_product, {matrices, matrices, call.matrices(out)});
  return out;
}

TEGULA_OPERATOR(pto_simple_matmul, "(Tensor a, Tensor b) -> Tensor");
TEGULA_OPERATOR(pto_batch_matrix_square, "(Tensor x) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
