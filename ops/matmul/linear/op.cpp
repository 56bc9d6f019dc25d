#include "gemm/gemm.h"
#include "matmul/linear/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Shape panels_shape(DType dtype, Index out_features, Index in_features) {
  return {ceil_div(out_features, gemm::panel_width()), gemm::panel_depth(dtype, in_features), gemm::panel_width()};
}

Tensor multiply(Call& call, const Tensor& x, const Tensor& weight, Index out_features, Index in_features,
                const OptionalTensor& bias, const std::optional<std::string>& activation) {
  call.expect_layout("x", x, "[..., K]");
  Shape shape = shape_of(x);
  if (shape.back() != in_features) {
    call.refuse("weight", "[N, " + std::to_string(shape.back()) + "] to match x", to_text({out_features, in_features}));
  }
  call.expect_floats("bias", bias, {out_features});
  const Activation fused = call.activation(activation, {"relu", "silu", "gelu", "gelu_tanh"});

  shape.back() = out_features;
  Tensor out = Call::empty(shape, Call::dtype_of(x));
  Call::launch(tegula::linear, {call.rows(x, 1), Call::view(weight), Call::view(bias), call.rows(out, 1), fused});
  return out;
}

Tensor linear(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
              const std::optional<std::string>& activation) {
  Call call("linear");
  call.expect_floats("x", x);
  call.expect_floats("weight", weight);
  call.expect_layout("weight", weight, "[N, K]");
  return multiply(call, x, weight, weight.size(0), weight.size(1), bias, activation);
}

Tensor linear_packed(const Tensor& x, const Tensor& panels, Index out_features, Index in_features,
                     const OptionalTensor& bias, const std::optional<std::string>& activation) {
  Call call("linear");
  call.expect_floats("x", x);
  call.expect_floats("weight", panels);
  if (out_features < 0 || shape_of(panels) != panels_shape(Call::dtype_of(panels), out_features, in_features) ||
      !panels.is_contiguous()) {
    call.refuse("weight", "packed for the active instruction set", "panels of shape " + to_text(shape_of(panels)));
  }
  return multiply(call, x, panels, out_features, in_features, bias, activation);
}

Tensor pack_weight(const Tensor& weight) {
  Call call("pack_weight");
  call.expect_floats("weight", weight);
  const bool has_experts = weight.dim() == 3;
  if (!has_experts && weight.dim() != 2) call.refuse("weight", "[N, K] or [E, N, K]", to_text(shape_of(weight)));

  Shape shape = panels_shape(Call::dtype_of(weight), weight.size(-2), weight.size(-1));
  if (has_experts) shape.insert(shape.begin(), weight.size(0));
  Tensor panels = Call::empty(shape, Call::dtype_of(weight));
  const auto by_expert = [&](const Tensor& tensor) {
    return has_experts ? Call::view(tensor) : Call::view(tensor).unsqueezed(0);
  };
  Call::launch(tegula::pack_weight, {by_expert(weight), by_expert(panels)});
  return panels;
}

TEGULA_OPERATOR(linear, "(Tensor x, Tensor weight, Tensor? bias, str? activation) -> Tensor");
TEGULA_OPERATOR(
    linear_packed,
    "(Tensor x, Tensor weight, int out_features, int in_features, Tensor? bias, str? activation) -> Tensor");
TEGULA_OPERATOR(pack_weight, "(Tensor weight) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
