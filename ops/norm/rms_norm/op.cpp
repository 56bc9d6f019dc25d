#include "core/number_text.h"
#include "norm/rms_norm/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// Checks and fills in everything but `out`.
RmsNormParams norm_params(Call& call, const Tensor& x, const OptionalTensor& gate, const OptionalTensor& weight,
                          double eps, double weight_offset, const std::string& activation) {
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., D]");
  const Shape shape = shape_of(x);
  call.expect_floats("gate", gate, shape);
  call.expect_floats("weight", weight, {shape.back()});
  if (!(eps >= 0)) call.refuse("eps", "at least 0", number_text(eps));
  if (!weight && weight_offset != 0) call.refuse("weight_offset", "0 without a weight", number_text(weight_offset));
  if (activation != "silu" && activation != "sigmoid")
    call.refuse("activation", "'silu' or 'sigmoid'", '\'' + activation + '\'');
  return {call.rows(x),
          call.rows(gate),
          Call::view(weight),
          {},
          static_cast<float>(eps),
          static_cast<float>(weight_offset),
          activation == "sigmoid"};
}

Tensor normalise(Call call, const Tensor& x, const OptionalTensor& gate, const OptionalTensor& weight, double eps,
                 double weight_offset, const std::string& activation = "silu") {
  RmsNormParams params = norm_params(call, x, gate, weight, eps, weight_offset, activation);
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  params.out = call.rows(out);
  Call::launch(tegula::rms_norm, params);
  return out;
}

std::vector<Tensor> differentiate(Call call, const Tensor& d_out, const Tensor& x, const OptionalTensor& gate,
                                  const OptionalTensor& weight, double eps, double weight_offset, Index needed,
                                  const std::string& activation = "silu") {
  RmsNormParams forward = norm_params(call, x, gate, weight, eps, weight_offset, activation);
  call.expect_floats("d_out", d_out, shape_of(x));
  forward.out = call.rows(d_out);
  Gradients gradients(needed);
  const OptionalTensor d_x = gradients.next(x);
  const OptionalTensor d_gate = gate ? gradients.next(gate) : std::nullopt;
  const OptionalTensor d_weight = gradients.next(weight);
  Call::launch(tegula::rms_norm_backward, {forward, call.rows(d_x), call.rows(d_gate), Call::view(d_weight)});
  return gradients.list();
}

Tensor rms_norm(const Tensor& x, const OptionalTensor& weight, double eps, double weight_offset) {
  return normalise(Call("rms_norm"), x, std::nullopt, weight, eps, weight_offset);
}

Tensor rms_norm_gated(const Tensor& x, const Tensor& gate, const OptionalTensor& weight, double eps,
                      const std::string& activation) {
  return normalise(Call("rms_norm_gated"), x, gate, weight, eps, 0, activation);
}

std::vector<Tensor> rms_norm_backward(const Tensor& d_out, const Tensor& x, const OptionalTensor& weight, double eps,
                                      double weight_offset, Index needed) {
  return differentiate(Call("rms_norm_backward"), d_out, x, std::nullopt, weight, eps, weight_offset, needed);
}

std::vector<Tensor> rms_norm_gated_backward(const Tensor& d_out, const Tensor& x, const Tensor& gate,
                                            const OptionalTensor& weight, double eps, const std::string& activation,
                                            Index needed) {
  return differentiate(Call("rms_norm_gated_backward"), d_out, x, gate, weight, eps, 0, needed, activation);
}

TEGULA_CUDA_OPERATOR(rms_norm, "(Tensor x, Tensor? weight=None, *, float eps=1e-6, float weight_offset=0.0) -> Tensor");
TEGULA_CUDA_OPERATOR(
    rms_norm_gated, "(Tensor x, Tensor gate, Tensor? weight=None, *, float eps=1e-6, str activation='silu') -> Tensor");
TEGULA_OPERATOR(rms_norm_backward,
                "(Tensor d_out, Tensor x, Tensor? weight, float eps, float weight_offset, int needed) -> Tensor[]");
TEGULA_OPERATOR(
    rms_norm_gated_backward,
    "(Tensor d_out, Tensor x, Tensor gate, Tensor? weight, float eps, str activation, int needed) -> Tensor[]");

}  // namespace
}  // namespace tegula::bridge
