#include "matmul/linear/kernel.h"
#include "matmul/linear/panels.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// Checks what remains once the weight's features are known, and returns the shape of the result.
Shape check_product(Call& call, const Tensor& x, Index out_features, Index in_features, const OptionalTensor& bias) {
  call.expect_layout("x", x, "[..., K]");
  Shape shape = shape_of(x);
  if (shape.back() != in_features) {
    call.refuse("weight", "[N, " + std::to_string(shape.back()) + "] to match x", to_text({out_features, in_features}));
  }
  call.expect_floats("bias", bias, {out_features});
  shape.back() = out_features;
  return shape;
}

Shape check_plain(Call& call, const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
  call.expect_floats("x", x);
  call.expect_floats("weight", weight);
  call.expect_layout("weight", weight, "[N, K]");
  return check_product(call, x, weight.size(0), weight.size(1), bias);
}

Shape check_packed(Call& call, const Tensor& x, const Tensor& panels, Index out_features, Index in_features,
                   Index group_size, const OptionalTensor& bias) {
  call.expect_floats("x", x);
  expect_panels(call, "weight", panels, {}, out_features, in_features, group_size);
  return check_product(call, x, out_features, in_features, bias);
}

Tensor multiply(Call& call, const Shape& shape, const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                const std::optional<std::string>& activation, Index group_size = 0) {
  const Activation fused = call.activation(activation, {"relu", "silu", "gelu", "gelu_tanh"});
  Tensor out = Call::empty(shape, Call::dtype_of(x));
  Call::launch(tegula::linear,
               {call.rows(x, 1), Call::view(weight), Call::view(bias), call.rows(out, 1), fused, group_size});
  return out;
}

std::vector<Tensor> differentiate(Call& call, const Shape& shape, const Tensor& d_out, const Tensor& x,
                                  const Tensor& weight, const OptionalTensor& bias,
                                  const std::optional<std::string>& activation, Index needed, Index group_size = 0) {
  call.expect_floats("d_out", d_out, shape);
  call.activation(activation, {});
  Gradients gradients(needed);
  const OptionalTensor d_x = gradients.next(x);
  const bool is_packed = weight.dim() != 2 || !is_float(Call::dtype_of(weight));
  const OptionalTensor d_weight = !is_packed ? gradients.next(weight, Call::empty_like_matrices) : std::nullopt;
  const OptionalTensor d_bias = gradients.next(bias);
  const Tensor dense = Call::unexpanded(d_out);
  Call::launch(tegula::linear_backward,
               {d_weight ? call.rows(x, 1) : TensorView{}, Call::view(weight), call.rows(dense, 1), call.rows(d_x, 1),
                Call::view(d_weight), Call::view(d_bias), group_size});
  return gradients.list();
}

Tensor linear(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
              const std::optional<std::string>& activation) {
  Call call("linear");
  return multiply(call, check_plain(call, x, weight, bias), x, weight, bias, activation);
}

Tensor linear_packed(const Tensor& x, const Tensor& panels, Index out_features, Index in_features, Index group_size,
                     const OptionalTensor& bias, const std::optional<std::string>& activation) {
  Call call("linear");
  const Shape shape = check_packed(call, x, panels, out_features, in_features, group_size, bias);
  return multiply(call, shape, x, panels, bias, activation, group_size);
}

std::vector<Tensor> linear_backward(const Tensor& d_out, const Tensor& x, const Tensor& weight,
                                    const OptionalTensor& bias, const std::optional<std::string>& activation,
                                    Index needed) {
  Call call("linear_backward");
  return differentiate(call, check_plain(call, x, weight, bias), d_out, x, weight, bias, activation, needed);
}

std::vector<Tensor> linear_packed_backward(const Tensor& d_out, const Tensor& x, const Tensor& panels,
                                           Index out_features, Index in_features, Index group_size,
                                           const OptionalTensor& bias, const std::optional<std::string>& activation,
                                           Index needed) {
  Call call("linear_backward");
  const Shape shape = check_packed(call, x, panels, out_features, in_features, group_size, bias);
  return differentiate(call, shape, d_out, x, panels, bias, activation, needed, group_size);
}

// With no type, the panels keep the weight's.
Tensor pack(const Tensor& weight, std::optional<DType> code_type, Index group_size) {
  Call call("pack_weight");
  call.expect_floats("weight", weight);
  const bool has_experts = weight.dim() == 3;
  if (!has_experts && weight.dim() != 2) call.refuse("weight", "[N, K] or [E, N, K]", to_text(shape_of(weight)));

  const DType dtype = code_type.value_or(Call::dtype_of(weight));
  const Shape experts = has_experts ? Shape{weight.size(0)} : Shape{};
  Tensor panels = Call::empty(panels_shape(experts, dtype, weight.size(-2), weight.size(-1), group_size), dtype);
  const auto by_expert = [&](const Tensor& tensor) {
    return has_experts ? Call::view(tensor) : Call::view(tensor).unsqueezed(0);
  };
  Call::launch(tegula::pack_weight, {by_expert(weight), by_expert(panels), group_size});
  return panels;
}

Tensor pack_weight(const Tensor& weight) { return pack(weight, std::nullopt, 0); }

Tensor pack_weight_quantised(const Tensor& weight, bool is_int4, Index group_size) {
  return pack(weight, is_int4 ? DType::i4 : DType::i8, group_size);
}

TEGULA_OPERATOR(linear, "(Tensor x, Tensor weight, Tensor? bias, str? activation) -> Tensor");
TEGULA_OPERATOR(linear_packed,
                "(Tensor x, Tensor weight, int out_features, int in_features, int group_size, Tensor? bias, "
                "str? activation) -> Tensor");
TEGULA_OPERATOR(linear_backward,
                "(Tensor d_out, Tensor x, Tensor weight, Tensor? bias, str? activation, int needed) -> Tensor[]");
TEGULA_OPERATOR(linear_packed_backward,
                "(Tensor d_out, Tensor x, Tensor weight, int out_features, int in_features, int group_size, "
                "Tensor? bias, str? activation, int needed) -> Tensor[]");
TEGULA_OPERATOR(pack_weight, "(Tensor weight) -> Tensor");
TEGULA_OPERATOR(pack_weight_quantised, "(Tensor weight, bool is_int4, int group_size) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
