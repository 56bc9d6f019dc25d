// Parts of a layer as one call each, for `accelerate` to decode with. Every weight that streams past empties the
// caches, so a trip back through Python and the dispatcher costs tens of microseconds. The results have the same bits
// as those of the separate operators.

#include <cmath>

#include "activation/swiglu/kernel.h"
#include "convolution/causal_conv1d/kernel.h"
#include "core/scratch.h"
#include "linear_attention/delta_rule/kernel.h"
#include "matmul/linear/kernel.h"
#include "norm/rms_norm/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

TensorView temporary(Scratch& scratch, DType dtype, Index rows, Index cols) {
  return TensorView::contiguous(scratch.take<std::byte>(rows * cols * size_of(dtype)), dtype, {rows, cols});
}

TensorView project(Scratch& scratch, const TensorView& x, const Tensor& weight) {
  const TensorView out = temporary(scratch, x.dtype, x.sizes[0], weight.size(0));
  Call::launch(linear, {x, Call::view(weight), {}, out});
  return out;
}

// Returns N.
Index expect_weight(Call& call, const char* name, const Tensor& weight, Index in_features) {
  call.expect_floats(name, weight);
  call.expect_layout(name, weight, "[N, K]");
  call.expect_shape(name, weight, {weight.size(0), in_features});
  return weight.size(0);
}

Tensor gated_mlp_step(const Tensor& x, const Tensor& gate, const Tensor& up, const Tensor& down) {
  Call call("gated_mlp_step");
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., K]");
  Shape shape = shape_of(x);
  const Index width = expect_weight(call, "gate", gate, shape.back());
  call.expect_floats("up", up, {width, shape.back()});
  shape.back() = expect_weight(call, "down", down, width);
  Tensor out = Call::empty(shape, Call::dtype_of(x));

  Scratch scratch;
  const TensorView rows = call.rows(x, 1);
  const TensorView hidden = temporary(scratch, rows.dtype, rows.sizes[0], width);
  Call::launch(swiglu, {project(scratch, rows, gate), project(scratch, rows, up), hidden});
  Call::launch(linear, {hidden, Call::view(down), {}, call.rows(out, 1)});
  return out;
}

// Some columns of [B, C] as [B, 1, heads, width].
TensorView as_heads(const TensorView& rows, Index first, Index heads, Index width) {
  return {rows.matrix().at(0, first), rows.dtype, 4, {rows.sizes[0], 1, heads, width}, {rows.strides[0], 0, width, 1}};
}

// One token of Qwen3.5's gated-delta layer.
Tensor gated_delta_step(const Tensor& x, const Tensor& qkv_weight, const Tensor& gate_weight, const Tensor& beta_weight,
                        const Tensor& decay_weight, const Tensor& out_weight, const Tensor& conv_weight,
                        const OptionalTensor& conv_bias, const Tensor& a_log, const Tensor& dt_bias,
                        const Tensor& norm_weight, const Tensor& conv_state, const Tensor& state, double eps) {
  Call call("gated_delta_step");
  call.expect_floats("state", state);
  call.expect_layout("state", state, "[B, HV, K, V]");
  call.expect_no_overlap("state", state);
  const Index batch = state.size(0);
  const Index heads = state.size(1);
  const Index key_dim = state.size(2);
  const Index value_dim = state.size(3);
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[B, 1, D]");
  call.expect_shape("x", x, {batch, 1, x.size(2)});

  const Index channels = expect_weight(call, "qkv_weight", qkv_weight, x.size(2));
  const Index key_heads = key_dim == 0 ? 0 : (channels - heads * value_dim) / (2 * key_dim);
  if (key_heads <= 0 || heads % key_heads != 0 || channels != 2 * key_heads * key_dim + heads * value_dim) {
    call.refuse("qkv_weight", "[2 H K + HV V, D] with H dividing HV", to_text(shape_of(qkv_weight)));
  }
  call.expect_floats("gate_weight", gate_weight, {heads * value_dim, x.size(2)});
  call.expect_floats("beta_weight", beta_weight, {heads, x.size(2)});
  call.expect_floats("decay_weight", decay_weight, {heads, x.size(2)});
  call.expect_floats("out_weight", out_weight, {x.size(2), heads * value_dim});
  call.expect_floats("norm_weight", norm_weight, {value_dim});
  call.expect_floats("conv_weight", conv_weight);
  call.expect_layout("conv_weight", conv_weight, "[C, 1, W]");
  call.expect_shape("conv_weight", conv_weight, {channels, 1, std::max<Index>(conv_weight.size(2), 1)});
  call.expect_floats("conv_bias", conv_bias, {channels});
  call.expect_floats("A_log", a_log, {heads});
  call.expect_floats("dt_bias", dt_bias, {heads});
  call.expect_floats("conv_state", conv_state);
  call.expect_layout("conv_state", conv_state, "[B, C, S]");
  call.expect_shape("conv_state", conv_state, {batch, channels, std::max(conv_state.size(2), conv_weight.size(2) - 1)});
  call.expect_no_overlap("conv_state", conv_state);

  const DType dtype = Call::dtype_of(x);
  Tensor out = Call::empty(shape_of(x), dtype);

  Scratch scratch;
  const TensorView rows = Call::view(x).select(1, 0);
  const TensorView mixed = temporary(scratch, dtype, batch, channels);
  const TensorView history = Call::writable_view(conv_state);
  Call::launch(causal_conv1d, {.x = project(scratch, rows, qkv_weight).unsqueezed(2),
                               .weight = Call::view(conv_weight).select(1, 0),
                               .bias = Call::view(conv_bias),
                               .seq_idx = {},
                               .history = history,
                               .out = mixed.unsqueezed(2),
                               .new_history = history,
                               .silu = true});

  const TensorView read = temporary(scratch, dtype, batch, heads * value_dim);
  DeltaRuleParams rule;
  rule.q = as_heads(mixed, 0, key_heads, key_dim);
  rule.k = as_heads(mixed, key_heads * key_dim, key_heads, key_dim);
  rule.v = as_heads(mixed, 2 * key_heads * key_dim, heads, value_dim);
  rule.g = project(scratch, rows, decay_weight).unsqueezed(1);
  rule.beta = project(scratch, rows, beta_weight).unsqueezed(1);
  rule.a_log = Call::view(a_log);
  rule.dt_bias = Call::view(dt_bias);
  rule.initial_state = rule.final_state = Call::writable_view(state);
  rule.out = as_heads(read, 0, heads, value_dim);
  rule.scale = static_cast<float>(1 / std::sqrt(key_dim));
  rule.normalise = true;
  rule.beta_sigmoid_scale = 1;
  Call::launch(delta_rule, rule);

  const TensorView normed = temporary(scratch, dtype, batch, heads * value_dim);
  const TensorView gate = project(scratch, rows, gate_weight);
  Call::launch(rms_norm, {rule.out, as_heads(gate, 0, heads, value_dim), Call::view(norm_weight),
                          as_heads(normed, 0, heads, value_dim), static_cast<float>(eps)});
  Call::launch(linear, {normed, Call::view(out_weight), {}, Call::view(out).select(1, 0)});
  return out;
}

TEGULA_OPERATOR(gated_mlp_step, "(Tensor x, Tensor gate, Tensor up, Tensor down) -> Tensor");
TEGULA_OPERATOR(gated_delta_step,
                "(Tensor x, Tensor qkv_weight, Tensor gate_weight, Tensor beta_weight, Tensor decay_weight, "
                "Tensor out_weight, Tensor conv_weight, Tensor? conv_bias, Tensor A_log, Tensor dt_bias, "
                "Tensor norm_weight, Tensor(a!) conv_state, Tensor(b!) state, float eps) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
