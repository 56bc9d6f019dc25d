#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <string>
#include <tuple>

#include "activation/swiglu/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

std::pair<Tensor, Tensor> halves(Tensor x, Index dim) {
  const Index half = x.size(dim) / 2;
  return {torch::stable::narrow(x, dim, 0, half), torch::stable::narrow(x, dim, half, half)};
}

// Checks the arguments, and returns the gate and what it multiplies.
std::pair<Tensor, Tensor> factors(Call& call, const Tensor& x, const OptionalTensor& up, Index dim) {
  call.expect_floats("x", x);
  call.expect_floats("up", up, shape_of(x));
  if (!up) call.expect_layout("x", x, "[..., 2D]");
  const Index rank = std::max<Index>(x.dim(), 1);
  if (dim < -rank || dim >= rank) {
    call.refuse("dim", "from " + std::to_string(-rank) + " to " + std::to_string(rank - 1), std::to_string(dim));
  }
  if (up) return {x, *up};
  if (x.size(dim) % 2 != 0) call.refuse("x", "of even size along dim", to_text(shape_of(x)));
  return halves(x, dim);
}

Tensor swiglu(const Tensor& x, const OptionalTensor& up, Index dim) {
  Call call("swiglu");
  const auto [gate, value] = factors(call, x, up, dim);
  Tensor out = Call::empty(shape_of(gate), Call::dtype_of(gate));
  const auto views = call.elements({gate, value, out});
  Call::launch(tegula::swiglu, {views[0], views[1], views[2]});
  return out;
}

std::vector<Tensor> swiglu_backward(const Tensor& d_out, const Tensor& x, const OptionalTensor& up, Index dim,
                                    Index needed) {
  Call call("swiglu_backward");
  const auto [gate, value] = factors(call, x, up, dim);
  call.expect_floats("d_out", d_out, shape_of(gate));

  Gradients gradients(needed);
  OptionalTensor d_gate = gradients.next(x);
  OptionalTensor d_value = gradients.next(up);
  if (d_gate && !up) std::tie(d_gate, d_value) = halves(*d_gate, dim);
  const auto views = call.elements({gate, value, d_out, d_gate.value_or(d_out), d_value.value_or(d_out)});
  Call::launch(tegula::swiglu_backward,
               {views[0], views[1], views[2], d_gate ? views[3] : TensorView{}, d_value ? views[4] : TensorView{}});
  return gradients.list();
}

Activation gelu_form(const Call& call, const std::string& approximate) {
  if (approximate == "tanh") return Activation::gelu_tanh;
  if (approximate != "none") call.refuse("approximate", "'none' or 'tanh'", '\'' + approximate + '\'');
  return Activation::gelu;
}

Tensor geglu(const Tensor& x, const OptionalTensor& up, Index dim, const std::string& approximate) {
  Call call("geglu");
  const auto [gate, value] = factors(call, x, up, dim);
  const Activation activation = gelu_form(call, approximate);
  Tensor out = Call::empty(shape_of(gate), Call::dtype_of(gate));
  const auto views = call.elements({gate, value, out});
  Call::launch(activate, {views[0], views[1], views[2], activation});
  return out;
}

Tensor ungated(Call& call, const Tensor& x, Activation activation) {
  call.expect_floats("x", x);
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  const auto views = call.elements({x, out});
  Call::launch(activate, {views[0], {}, views[1], activation});
  return out;
}

Tensor silu(const Tensor& x) {
  Call call("silu");
  return ungated(call, x, Activation::silu);
}

Tensor gelu(const Tensor& x, const std::string& approximate) {
  Call call("gelu");
  return ungated(call, x, gelu_form(call, approximate));
}

TEGULA_OPERATOR(geglu, "(Tensor x, Tensor? up=None, *, int dim=-1, str approximate='none') -> Tensor");
TEGULA_OPERATOR(silu, "(Tensor x) -> Tensor");
TEGULA_OPERATOR(gelu, "(Tensor x, *, str approximate='none') -> Tensor");
TEGULA_CUDA_OPERATOR(swiglu, "(Tensor x, Tensor? up=None, *, int dim=-1) -> Tensor");
TEGULA_OPERATOR(swiglu_backward, "(Tensor d_out, Tensor x, Tensor? up, int dim, int needed) -> Tensor[]");

}  // namespace
}  // namespace tegula::bridge
