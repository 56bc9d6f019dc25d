#include "elementwise/absolute/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor pto_abs(const Tensor& x) {
  Call call("pto_abs");
  call.expect_floats("x", x);
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  const auto views = call.elements({x, out});
  Call::launch(absolute, {views[0], views[1]});
  return out;
}

TEGULA_OPERATOR(pto_abs, "(Tensor x) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
