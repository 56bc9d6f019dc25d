#include <tuple>

#include "convolution/causal_conv1d/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// Checks and fills in what all these operators share. x has been checked.
CausalConv1dParams filter_params(Call& call, const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                                 const std::optional<std::string>& activation) {
  call.expect_floats("weight", weight);
  call.expect_layout("weight", weight, "[C, W]");
  if (weight.size(0) != x.size(1) || weight.size(1) == 0) {
    call.refuse("weight", '[' + std::to_string(x.size(1)) + ", W] with W at least 1", to_text(shape_of(weight)));
  }
  call.expect_floats("bias", bias, {x.size(1)});
  CausalConv1dParams params;
  params.weight = Call::view(weight);
  params.bias = Call::view(bias);
  params.silu = call.activation(activation, {"silu", "swish"}) == Activation::silu;
  return params;
}

Tensor output_like(const Tensor& x) {
  const Shape shape = shape_of(x);
  if (x.dim() != 3 || x.stride(1) >= x.stride(2)) return Call::empty(shape, Call::dtype_of(x));
  return Call::empty_strided(shape, {shape[1] * shape[2], 1, shape[1]}, Call::dtype_of(x));
}

Shape states_shape(const Tensor& x, const Tensor& weight) { return {x.size(0), x.size(1), weight.size(1) - 1}; }

// Checks causal_conv1d_fn's arguments, and fills in all but the results.
CausalConv1dParams sequence_params(Call& call, const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                                   const OptionalTensor& seq_idx, const OptionalTensor& initial_states,
                                   const std::optional<std::string>& activation, bool return_final_states) {
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[B, C, T]");
  CausalConv1dParams params = filter_params(call, x, weight, bias, activation);
  call.expect_floats("initial_states", initial_states, states_shape(x, weight));
  if (seq_idx) {
    call.expect_integers("seq_idx", *seq_idx);
    call.expect_shape("seq_idx", *seq_idx, {x.size(0), x.size(2)});
    if (initial_states || return_final_states) {
      call.refuse("seq_idx", "None with initial_states or return_final_states", "a tensor");
    }
  }
  params.x = Call::view(x);
  params.seq_idx = Call::view(seq_idx);
  params.history = Call::view(initial_states);
  return params;
}

std::tuple<Tensor, Tensor> causal_conv1d_fn(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                                            const OptionalTensor& seq_idx, const OptionalTensor& initial_states,
                                            const std::optional<std::string>& activation, bool return_final_states) {
  Call call("causal_conv1d_fn");
  CausalConv1dParams params =
      sequence_params(call, x, weight, bias, seq_idx, initial_states, activation, return_final_states);
  Shape states = states_shape(x, weight);
  if (!return_final_states) states[0] = 0;
  const Tensor out = output_like(x);
  const Tensor final_states = Call::empty(states, Call::dtype_of(x));
  params.out = Call::view(out);
  if (return_final_states) params.new_history = Call::view(final_states);
  Call::launch(causal_conv1d, params);
  return {out, final_states};
}

std::vector<Tensor> causal_conv1d_backward(const Tensor& d_out, const OptionalTensor& d_final_states, const Tensor& x,
                                           const Tensor& weight, const OptionalTensor& bias,
                                           const OptionalTensor& seq_idx, const OptionalTensor& initial_states,
                                           const std::optional<std::string>& activation, bool return_final_states,
                                           Index needed) {
  Call call("causal_conv1d_backward");
  CausalConv1dParams forward =
      sequence_params(call, x, weight, bias, seq_idx, initial_states, activation, return_final_states);
  call.expect_floats("d_out", d_out, shape_of(x));
  call.expect_floats("d_final_states", d_final_states, states_shape(x, weight));
  forward.out = Call::view(d_out);
  forward.new_history = Call::view(d_final_states);
  Gradients gradients(needed);
  Call::launch(tegula::causal_conv1d_backward,
               {forward, Call::view(gradients.next(x, output_like)), Call::view(gradients.next(weight)),
                Call::view(gradients.next(bias)), Call::view(gradients.next(initial_states))});
  return gradients.list();
}

Tensor causal_conv1d_update(const Tensor& x, const Tensor& conv_state, const Tensor& weight, const OptionalTensor& bias,
                            const std::optional<std::string>& activation) {
  Call call("causal_conv1d_update");
  call.expect_floats("x", x);
  if (x.dim() != 2 && x.dim() != 3) call.refuse("x", "[B, C] or [B, C, T]", to_text(shape_of(x)));
  CausalConv1dParams params = filter_params(call, x, weight, bias, activation);
  call.expect_floats("conv_state", conv_state);
  call.expect_layout("conv_state", conv_state, "[B, C, S]");
  call.expect_shape("conv_state", conv_state, {x.size(0), x.size(1), std::max(conv_state.size(2), weight.size(1) - 1)});
  call.expect_no_overlap("conv_state", conv_state);

  Tensor out = output_like(x);
  params.x = x.dim() == 3 ? Call::view(x) : Call::view(x).unsqueezed(2);
  params.out = x.dim() == 3 ? Call::view(out) : Call::view(out).unsqueezed(2);
  params.history = params.new_history = Call::writable_view(conv_state);
  Call::launch(causal_conv1d, params);
  return out;
}

TEGULA_CUDA_OPERATOR(
    causal_conv1d_fn,
    "(Tensor x, Tensor weight, Tensor? bias, Tensor? seq_idx, Tensor? initial_states, str? activation, "
    "bool return_final_states) -> (Tensor, Tensor)");
TEGULA_OPERATOR(causal_conv1d_backward,
                "(Tensor d_out, Tensor? d_final_states, Tensor x, Tensor weight, Tensor? bias, Tensor? seq_idx, "
                "Tensor? initial_states, str? activation, bool return_final_states, int needed) -> Tensor[]");
TEGULA_CUDA_OPERATOR(
    causal_conv1d_update,
    "(Tensor x, Tensor(a!) conv_state, Tensor weight, Tensor? bias=None, str? activation=None) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
