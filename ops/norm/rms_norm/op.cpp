#include "norm/rms_norm/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor normalise(Call call, const Tensor& x, const OptionalTensor& gate, const OptionalTensor& weight, double eps,
                 double weight_offset) {
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., D]");
  const Shape shape = shape_of(x);
  call.expect_floats("gate", gate, shape);
  call.expect_floats("weight", weight, {shape.back()});
  if (!(eps >= 0)) call.refuse("eps", "at least 0", std::to_string(eps));
  if (!weight && weight_offset != 0) call.refuse("weight_offset", "0 without a weight", std::to_string(weight_offset));

  Tensor out = Call::empty(shape, Call::dtype_of(x));
  Call::launch(tegula::rms_norm, {call.rows(x), call.rows(gate), Call::view(weight), call.rows(out),
                                  static_cast<float>(eps), static_cast<float>(weight_offset)});
  return out;
}

Tensor rms_norm(const Tensor& x, const OptionalTensor& weight, double eps, double weight_offset) {
  return normalise(Call("rms_norm"), x, std::nullopt, weight, eps, weight_offset);
}

Tensor rms_norm_gated(const Tensor& x, const Tensor& gate, const OptionalTensor& weight, double eps) {
  return normalise(Call("rms_norm_gated"), x, gate, weight, eps, 0);
}

TEGULA_OPERATOR(rms_norm, "(Tensor x, Tensor? weight=None, *, float eps=1e-6, float weight_offset=0.0) -> Tensor");
TEGULA_OPERATOR(rms_norm_gated, "(Tensor x, Tensor gate, Tensor? weight=None, *, float eps=1e-6) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
