#include <torch/csrc/stable/ops.h>

#include <algorithm>

#include "activation/swiglu/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor gate_with(Call& call, const Tensor& gate, const Tensor& up) {
  Tensor out = Call::empty(shape_of(gate), Call::dtype_of(gate));
  const auto views = call.elements({gate, up, out});
  Call::launch(tegula::swiglu, {views[0], views[1], views[2]});
  return out;
}

Tensor swiglu(Tensor x, const OptionalTensor& up, Index dim) {
  Call call("swiglu");
  call.expect_floats("x", x);
  call.expect_floats("up", up, shape_of(x));
  if (!up) call.expect_layout("x", x, "[..., 2D]");
  const Index rank = std::max<Index>(x.dim(), 1);
  if (dim < -rank || dim >= rank) {
    call.refuse("dim", "from " + std::to_string(-rank) + " to " + std::to_string(rank - 1), std::to_string(dim));
  }
  if (up) return gate_with(call, x, *up);

  const Index size = x.size(dim);
  if (size % 2 != 0) call.refuse("x", "of even size along dim", to_text(shape_of(x)));
  return gate_with(call, torch::stable::narrow(x, dim, 0, size / 2), torch::stable::narrow(x, dim, size / 2, size / 2));
}

TEGULA_OPERATOR(swiglu, "(Tensor x, Tensor? up=None, *, int dim=-1) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
