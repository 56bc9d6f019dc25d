// Parts of a layer as one call each, for `accelerate` to decode with. Every weight that streams past empties the
// caches, so a trip back through Python and the dispatcher costs tens of microseconds. The results have the same bits
// as those of the separate operators.

#include <cmath>

#include "activation/swiglu/kernel.h"
#include "convolution/causal_conv1d/kernel.h"
#include "layers/decode_step/attention.h"
#include "layers/decode_step/projections.h"
#include "linear_attention/delta_rule/kernel.h"
#include "norm/rms_norm/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor gated_mlp_step(const Tensor& x, const Tensor& gate, const Tensor& up, const Tensor& down, const Shape& packing) {
  Call call("gated_mlp_step");
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., K]");
  Shape shape = shape_of(x);
  Weights weights(call, packing);
  const Weight to_gate = weights.next("gate", gate, shape.back());
  const Weight to_up = weights.next("up", up, shape.back(), to_gate.out_features);
  const Weight to_down = weights.next("down", down, to_gate.out_features);
  shape.back() = to_down.out_features;
  Tensor out = Call::empty(shape, Call::dtype_of(x));

  Scratch scratch;
  const TensorView rows = call.rows(x, 1);
  const TensorView hidden = temporary(scratch, rows.dtype, rows.sizes[0], to_gate.out_features);
  Call::launch(swiglu, {project(scratch, rows, to_gate), project(scratch, rows, to_up), hidden});
  to_down.multiply(hidden, call.rows(out, 1));
  return out;
}

// One token of Qwen3.5's gated-delta layer.
Tensor gated_delta_step(const Tensor& x, const Tensor& qkv_weight, const Tensor& gate_weight, const Tensor& beta_weight,
                        const Tensor& decay_weight, const Tensor& out_weight, const Tensor& conv_weight,
                        const OptionalTensor& conv_bias, const Tensor& a_log, const Tensor& dt_bias,
                        const Tensor& norm_weight, const Tensor& conv_state, const Tensor& state, double eps,
                        const Shape& packing) {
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

  const Index width = x.size(2);
  Weights weights(call, packing);
  const Weight to_qkv = weights.next("qkv_weight", qkv_weight, width);
  const Index channels = to_qkv.out_features;
  const Index key_heads = key_dim == 0 ? 0 : (channels - heads * value_dim) / (2 * key_dim);
  if (key_heads <= 0 || heads % key_heads != 0 || channels != 2 * key_heads * key_dim + heads * value_dim) {
    call.refuse("qkv_weight", "[2 H K + HV V, D] with H dividing HV", to_text({channels, width}));
  }
  const Weight to_gate = weights.next("gate_weight", gate_weight, width, heads * value_dim);
  const Weight to_beta = weights.next("beta_weight", beta_weight, width, heads);
  const Weight to_decay = weights.next("decay_weight", decay_weight, width, heads);
  const Weight to_out = weights.next("out_weight", out_weight, heads * value_dim, width);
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
  Call::launch(causal_conv1d, {.x = project(scratch, rows, to_qkv).unsqueezed(2),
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
  rule.g = project(scratch, rows, to_decay).unsqueezed(1);
  rule.beta = project(scratch, rows, to_beta).unsqueezed(1);
  rule.a_log = Call::view(a_log);
  rule.dt_bias = Call::view(dt_bias);
  rule.initial_state = rule.final_state = Call::writable_view(state);
  rule.out = as_heads(read, 0, heads, value_dim);
  rule.scale = static_cast<float>(1 / std::sqrt(key_dim));
  rule.normalise = true;
  rule.beta_sigmoid_scale = 1;
  Call::launch(delta_rule, rule);

  const TensorView normed = temporary(scratch, dtype, batch, heads * value_dim);
  const TensorView gate = project(scratch, rows, to_gate);
  Call::launch(rms_norm, {rule.out, as_heads(gate, 0, heads, value_dim), Call::view(norm_weight),
                          as_heads(normed, 0, heads, value_dim), static_cast<float>(eps)});
  to_out.multiply(normed, Call::view(out).select(1, 0));
  return out;
}

TEGULA_OPERATOR(gated_mlp_step, "(Tensor x, Tensor gate, Tensor up, Tensor down, int[] packing=[]) -> Tensor");
TEGULA_OPERATOR(gated_delta_step,
                "(Tensor x, Tensor qkv_weight, Tensor gate_weight, Tensor beta_weight, Tensor decay_weight, "
                "Tensor out_weight, Tensor conv_weight, Tensor? conv_bias, Tensor A_log, Tensor dt_bias, "
                "Tensor norm_weight, Tensor(a!) conv_state, Tensor(b!) state, float eps, int[] packing=[]) -> Tensor");
TEGULA_OPERATOR(
    attention_inputs_step,
    "(Tensor x, Tensor q_weight, Tensor k_weight, Tensor v_weight, Tensor? q_bias, Tensor? k_bias, "
    "Tensor? v_bias, Tensor? q_norm, Tensor? k_norm, Tensor? cos, Tensor? sin, int head_dim, bool is_gated, "
    "float eps, float weight_offset, int[] packing=[]) -> Tensor[]");
TEGULA_OPERATOR(attention_output_step,
                "(Tensor q, Tensor k, Tensor v, Tensor? attn_mask, float scale, Tensor weight, Tensor? bias, "
                "int[] packing=[]) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
