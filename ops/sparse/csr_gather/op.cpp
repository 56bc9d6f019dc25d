#include "sparse/csr_gather/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor pto_csr_gather(const Tensor& values, const Tensor& indices, const Tensor& x) {
  Call call("pto_csr_gather");
  call.expect_floats("values", values);
  call.expect_layout("values", values, "[m]");
  call.expect_integers("indices", indices);
  call.expect_shape("indices", indices, shape_of(values));
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[n]");
  Tensor out = Call::empty(shape_of(values), Call::dtype_of(values));
  Call::launch(csr_gather, {Call::view(values), Call::view(indices), Call::view(x), Call::view(out), call.op()});
  return out;
}

TEGULA_OPERATOR(pto_csr_gather, "(Tensor values, Tensor indices, Tensor x) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
