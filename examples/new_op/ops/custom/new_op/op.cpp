#include <cfloat>

#include "core/number_text.h"
#include "custom/new_op/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// A schema's `float` is a double here. These checks run for every device, so they never read a tensor's data.
Tensor new_op(const Tensor& x, double beta) {
  Call call("new_op");
  call.expect_floats("x", x);
  if (!(beta >= 0 && beta <= FLT_MAX)) call.refuse("beta", "at least 0, and finite in fp32", number_text(beta));
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  // This merges dimensions, the last too. For work on whole rows use call.rows, and call.view to keep the shape.
  const auto views = call.elements({x, out});
  Call::launch(new_op_kernel, {views[0], views[1], static_cast<float>(beta)});
  return out;
}

TEGULA_OPERATOR(new_op, "(Tensor x, float beta=1.0) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
