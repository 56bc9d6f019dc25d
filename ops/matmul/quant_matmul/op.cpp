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

std::tuple<Tensor, Tensor> dequant_swiglu_quant(const Tensor& x, const OptionalTensor& weight_scale,
                                                const OptionalTensor& act_scale) {
  Call call("dequant_swiglu_quant");
  call.expect_dense("x", x);
  if (Call::dtype_of(x) != DType::i32) {
    call.expect_floats("x", x);
  } else if (!weight_scale) {
    call.refuse("x", "float32, bfloat16 or float16 unless weight_scale is given", "int32");
  }
  if (x.dim() == 0 || x.size(-1) % 2 != 0) call.refuse("x", "[..., 2 H]", to_text(shape_of(x)));
  Shape shape = shape_of(x);
  Index rows = 1;
  for (Index dim = 0; dim + 1 < x.dim(); ++dim) rows *= shape[dim];
  call.expect_floats("weight_scale", weight_scale, {shape.back()});
  if (act_scale) {
    call.expect_floats("act_scale", *act_scale);
    if (act_scale->numel() != rows) {
      call.refuse("act_scale", "one for each of " + std::to_string(rows) + " rows", to_text(shape_of(*act_scale)));
    }
  }

  shape.back() /= 2;
  Tensor codes = Call::empty(shape, DType::i8);
  Tensor scales = Call::empty({rows}, DType::f32);
  Call::launch(swiglu_quant,
               {call.rows(x, 1), Call::view(weight_scale), act_scale ? call.flat(*act_scale) : TensorView{},
                call.rows(codes, 1), Call::view(scales)});
  return {codes, scales};
}

TEGULA_OPERATOR(quant_matmul,
                "(Tensor a, Tensor b, Tensor a_scale, Tensor b_scale, Tensor? bias, ScalarType out_dtype) -> Tensor");
TEGULA_OPERATOR(dynamic_quant, "(Tensor x) -> (Tensor, Tensor)");
TEGULA_OPERATOR(dequant_swiglu_quant,
                "(Tensor x, Tensor? weight_scale=None, Tensor? act_scale=None) -> (Tensor, Tensor)");

}  // namespace
}  // namespace tegula::bridge
