#include <cmath>

#include "custom/new_op/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// A schema's `float` is a double here. These checks run for every device, so they never read a tensor's data.
Tensor new_op(const Tensor& x, double beta) {
  Call call("new_op");
  call.expect_floats("x", x);
  if (!std::isfinite(beta) || beta < 0) call.refuse("beta", "finite and at least 0", std::to_string(beta));
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  const auto views = call.elements({x, out});
  Call::launch(new_op_kernel, {views[0], views[1], static_cast<float>(beta)});
  return out;
}

TEGULA_OPERATOR(new_op, "(Tensor x, float beta=1.0) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
