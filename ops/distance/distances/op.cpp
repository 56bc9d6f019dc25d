#include <cmath>

#include "core/number_text.h"
#include "distance/distances/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

float checked_power(const Call& call, double p) {
  if (!(p >= 0)) call.refuse("p", "at least 0", number_text(p));
  return static_cast<float>(p);
}

Index count_pairs(const Call& call, const char* name, const Tensor& rows) {
  if (rows.dim() != 2 || rows.size(0) >= Index{1} << 31)
    call.refuse(name, "[N, D], with N below 2^31", to_text(shape_of(rows)));
  return rows.size(0) * (rows.size(0) - 1) / 2;
}

Tensor pdist(const Tensor& x, double p) {
  Call call("pdist");
  call.expect_floats("x", x);
  const auto power = static_cast<float>(p);
  if (!(power > 0) || !std::isnormal(power)) call.refuse("p", "positive and finite in fp32", number_text(p));
  Tensor out = Call::empty({count_pairs(call, "x", x)}, Call::dtype_of(x));
  Call::launch(pair_distances, {Call::view(x), power, Call::view(out)});
  return out;
}

Tensor cdist_backward(const Tensor& grad, const Tensor& x1, const Tensor& x2, double p, const Tensor& cdist) {
  Call call("cdist_backward");
  call.expect_floats("grad", grad);
  call.expect_floats("x1", x1);
  call.expect_layout("x1", x1, "[..., M, D]");
  call.expect_floats("x2", x2);
  call.expect_layout("x2", x2, "[..., N, D]");
  Shape others = shape_of(x1), pairs = others;
  others.end()[-2] = pairs.back() = x2.size(-2);
  call.expect_shape("x2", x2, others);
  call.expect_shape("grad", grad, pairs);
  call.expect_floats("cdist", cdist, pairs);
  Tensor out = Call::empty(shape_of(x1), Call::dtype_of(x1));
  Call::launch(distance_gradient, {call.matrices(x1), call.matrices(x2), call.matrices(cdist), call.matrices(grad),
                                   checked_power(call, p), call.matrices(out)});
  return out;
}

Tensor pdist_backward(const Tensor& grad, const Tensor& input, double p, const Tensor& pdist_output) {
  Call call("pdist_backward");
  call.expect_floats("grad", grad);
  call.expect_floats("input", input);
  call.expect_shape("grad", grad, {count_pairs(call, "input", input)});
  call.expect_floats("pdist_output", pdist_output, shape_of(grad));
  Tensor out = Call::empty(shape_of(input), Call::dtype_of(input));
  Call::launch(distance_gradient, {call.matrices(input), call.matrices(input), Call::view(pdist_output),
                                   Call::view(grad), checked_power(call, p), call.matrices(out)});
  return out;
}

TEGULA_OPERATOR(pdist, "(Tensor x, float p) -> Tensor");
TEGULA_OPERATOR(cdist_backward, "(Tensor grad, Tensor x1, Tensor x2, float p, Tensor cdist) -> Tensor");
TEGULA_OPERATOR(pdist_backward, "(Tensor grad, Tensor input, float p, Tensor pdist_output) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
