#include "scan/prefix_sum/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor pto_scan_ul1(const Tensor& x) {
  Call call("pto_scan_ul1");
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[n]");
  Tensor out = Call::empty(shape_of(x), DType::f32);
  Call::launch(prefix_sum, {Call::view(x), Call::view(out)});
  return out;
}

TEGULA_OPERATOR(pto_scan_ul1, "(Tensor x) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
