#include <tuple>

#include "matmul/quant_matmul/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor quant_matmul(const Tensor& a, const Tensor& b, const Tensor& a_scale, const Tensor& b_scale,
                    const OptionalTensor& bias, torch::headeronly::ScalarType out_dtype) {
  Call call("quant_matmul");
  call.expect_int8("a", a);
  call.expect_layout("a", a, "[..., K]");
  call.expect_int8("b", b);
  if (b.dim() != 2 || b.size(0) != a.size(-1)) {
    call.refuse("b", "[" + std::to_string(a.size(-1)) + ", N] to match a", to_text(shape_of(b)));
  }
  Shape shape = shape_of(a);
  shape.pop_back();
  call.expect_floats("a_scale", a_scale);
  call.expect_shape("a_scale", a_scale, shape);
  call.expect_floats("b_scale", b_scale);
  call.expect_shape("b_scale", b_scale, {b.size(1)});
  call.expect_floats("bias", bias, {b.size(1)});

  shape.push_back(b.size(1));
  Tensor out = Call::empty(shape, call.float_type("out_dtype", out_dtype));
  Call::launch(tegula::quant_matmul, {call.rows(a, 1), Call::view(b), call.flat(a_scale), Call::view(b_scale),
                                      Call::view(bias), call.rows(out, 1)});
  return out;
}

std::tuple<Tensor, Tensor> dynamic_quant(const Tensor& x) {
  Call call("dynamic_quant");
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., K]");
  Shape shape = shape_of(x);
  Tensor codes = Call::empty(shape, DType::i8);
  shape.pop_back();
  Tensor scales = Call::empty(shape, DType::f32);
  Call::launch(tegula::dynamic_quant, {call.rows(x), call.rows(codes, 1), call.flat(scales)});
  return {codes, scales};
}

TEGULA_OPERATOR(quant_matmul,
                "(Tensor a, Tensor b, Tensor a_scale, Tensor b_scale, Tensor? bias, ScalarType out_dtype) -> Tensor");
TEGULA_OPERATOR(dynamic_quant, "(Tensor x) -> (Tensor, Tensor)");

}  // namespace
}  // namespace tegula::bridge
