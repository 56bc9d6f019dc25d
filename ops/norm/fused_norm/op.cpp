#include <string>
#include <tuple>
#include <vector>

#include "core/number_text.h"
#include "norm/fused_norm/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

struct Norm {
  OptionalTensor residual{};
  OptionalTensor weight{};
  OptionalTensor bias{};
  OptionalTensor smooth{};
  double eps = 0;
  double weight_offset = 0;
  bool centred = false;
  bool quantised = false;
};

// Returns the normed rows, or their codes and scales, and then the sum with the residual if there is one.
std::vector<Tensor> normalise(Call call, const Tensor& x, const Norm& norm) {
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., D]");
  const Shape shape = shape_of(x);
  const Shape channels = {shape.back()};
  call.expect_floats("residual", norm.residual, shape);
  call.expect_floats("weight", norm.weight, channels);
  call.expect_floats("bias", norm.bias, channels);
  call.expect_floats("smooth", norm.smooth, channels);
  if (!(norm.eps >= 0)) call.refuse("eps", "at least 0", number_text(norm.eps));
  if (!norm.weight && norm.weight_offset != 0) {
    call.refuse("weight_offset", "0 without a weight", number_text(norm.weight_offset));
  }

  FusedNormParams params;
  params.x = call.rows(x);
  params.residual = call.rows(norm.residual);
  params.weight = Call::view(norm.weight);
  params.bias = Call::view(norm.bias);
  params.smooth = Call::view(norm.smooth);
  params.eps = static_cast<float>(norm.eps);
  params.weight_offset = static_cast<float>(norm.weight_offset);
  params.centred = norm.centred;
  std::vector<Tensor> results;
  if (norm.quantised) {
    params.codes = call.rows(results.emplace_back(Call::empty(shape, DType::i8)), 1);
    params.scales = call.flat(results.emplace_back(Call::empty(Shape(shape.begin(), shape.end() - 1), DType::f32)));
  } else {
    params.out = call.rows(results.emplace_back(Call::empty(shape, Call::dtype_of(x))));
  }
  if (norm.residual) params.total = call.rows(results.emplace_back(Call::empty(shape, Call::dtype_of(x))));
  Call::launch(fused_norm, params);
  return results;
}

std::tuple<Tensor, Tensor> add_rms_norm(const Tensor& x, const Tensor& residual, const OptionalTensor& weight,
                                        double eps, double weight_offset) {
  const auto results = normalise(Call("add_rms_norm"), x,
                                 {.residual = residual, .weight = weight, .eps = eps, .weight_offset = weight_offset});
  return {results[0], results[1]};
}

Tensor layer_norm(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  return normalise(Call("layer_norm"), x, {.weight = weight, .bias = bias, .eps = eps, .centred = true})[0];
}

std::vector<Tensor> rms_norm_quant(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& residual,
                                   const OptionalTensor& smooth, double eps, double weight_offset) {
  return normalise(Call("rms_norm_quant"), x,
                   {.residual = residual,
                    .weight = weight,
                    .smooth = smooth,
                    .eps = eps,
                    .weight_offset = weight_offset,
                    .quantised = true});
}

std::vector<Tensor> layer_norm_quant(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias,
                                     const OptionalTensor& residual, const OptionalTensor& smooth, double eps) {
  return normalise(Call("layer_norm_quant"), x,
                   {.residual = residual,
                    .weight = weight,
                    .bias = bias,
                    .smooth = smooth,
                    .eps = eps,
                    .centred = true,
                    .quantised = true});
}

TEGULA_OPERATOR(add_rms_norm,
                "(Tensor x, Tensor residual, Tensor? weight=None, *, float eps=1e-6, float weight_offset=0.0) -> "
                "(Tensor, Tensor)");
TEGULA_OPERATOR(layer_norm, "(Tensor x, Tensor? weight=None, Tensor? bias=None, *, float eps=1e-5) -> Tensor");
TEGULA_OPERATOR(
    rms_norm_quant,
    "(Tensor x, Tensor? weight, Tensor? residual, Tensor? smooth, float eps, float weight_offset) -> Tensor[]");
TEGULA_OPERATOR(layer_norm_quant,
                "(Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor? smooth, float eps) -> Tensor[]");

}  // namespace
}  // namespace tegula::bridge
