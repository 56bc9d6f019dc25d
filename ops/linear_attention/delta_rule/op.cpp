#include <algorithm>
#include <cmath>
#include <tuple>

#include "linear_attention/delta_rule/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

enum class Form : std::uint8_t { chunk, recurrent };

void check_heads(Call& call, const Tensor& q, const Tensor& k, const Tensor& v) {
  call.expect_floats("q", q);
  call.expect_layout("q", q, "[B, T, H, K]");
  call.expect_floats("k", k, shape_of(q));
  call.expect_floats("v", v);
  call.expect_layout("v", v, "[B, T, HV, V]");
  call.expect_shape("v", v, {q.size(0), q.size(1), v.size(2), v.size(3)});
  if (q.size(2) == 0 ? v.size(2) != 0 : v.size(2) % q.size(2) != 0) {
    call.refuse("v", "[B, T, HV, V] with HV a multiple of q's " + std::to_string(q.size(2)) + " heads",
                to_text(shape_of(v)));
  }
}

Index count_sequences(Call& call, const OptionalTensor& cu_seqlens, Index batch) {
  if (!cu_seqlens) return batch;
  call.expect_integers("cu_seqlens", *cu_seqlens);
  call.expect_layout("cu_seqlens", *cu_seqlens, "[N + 1]");
  if (cu_seqlens->size(0) == 0) call.refuse("cu_seqlens", "[N + 1]", "[0]");
  if (batch != 1) call.refuse("cu_seqlens", "used with a batch of 1", "a batch of " + std::to_string(batch));
  return cu_seqlens->size(0) - 1;
}

template <Form form>
std::tuple<Tensor, Tensor> run_rule(const Tensor& q, const Tensor& k, const Tensor& v, const OptionalTensor& g,
                                    const OptionalTensor& gk, const OptionalTensor& gv, const OptionalTensor& beta,
                                    const OptionalTensor& a_log, const OptionalTensor& dt_bias,
                                    const OptionalTensor& initial_state, const OptionalTensor& cu_seqlens,
                                    std::optional<double> scale, bool normalise, double beta_sigmoid_scale,
                                    bool state_v_first, bool output_final_state) {
  Call call(form == Form::chunk ? "chunk_gated_delta_rule" : "fused_recurrent_gated_delta_rule");
  check_heads(call, q, k, v);
  const Index heads = v.size(2);
  const Index key_dim = k.size(3);
  const Index value_dim = v.size(3);
  const Shape per_head{v.size(0), v.size(1), heads};

  if (!g && (form == Form::chunk || a_log)) call.refuse("g", "a tensor", "None");
  if (!beta && (form == Form::chunk || beta_sigmoid_scale != 0)) call.refuse("beta", "a tensor", "None");
  call.expect_floats("g", g, per_head);
  call.expect_floats("gk", gk, {v.size(0), v.size(1), heads, key_dim});
  call.expect_floats("gv", gv, shape_of(v));
  call.expect_floats("beta", beta, form == Form::recurrent && beta && beta->dim() == 4 ? shape_of(v) : per_head);
  call.expect_floats("A_log", a_log, {heads});
  call.expect_floats("dt_bias", dt_bias, {heads});

  Shape states{count_sequences(call, cu_seqlens, v.size(0)), heads, key_dim, value_dim};
  if (state_v_first) std::swap(states[2], states[3]);
  call.expect_floats("initial_state", initial_state, states);

  if (!output_final_state) states[0] = 0;
  const Tensor out = Call::empty(shape_of(v), Call::dtype_of(form == Form::chunk ? q : v));
  const Tensor final_state = Call::empty(states, DType::f32);
  const auto keys_first = [&](const OptionalTensor& state) {
    return state_v_first ? Call::view(state).transposed(2, 3) : Call::view(state);
  };
  Call::launch(delta_rule, {.op = call.op(),
                            .q = Call::view(q),
                            .k = Call::view(k),
                            .v = Call::view(v),
                            .g = Call::view(g),
                            .gk = Call::view(gk),
                            .gv = Call::view(gv),
                            .beta = Call::view(beta),
                            .a_log = Call::view(a_log),
                            .dt_bias = Call::view(dt_bias),
                            .initial_state = keys_first(initial_state),
                            .cu_seqlens = Call::view(cu_seqlens),
                            .out = Call::view(out),
                            .final_state = output_final_state ? keys_first(final_state) : TensorView{},
                            .scale = static_cast<float>(scale.value_or(1 / std::sqrt(std::max<Index>(key_dim, 1)))),
                            .normalise = normalise,
                            .beta_sigmoid_scale = static_cast<float>(beta_sigmoid_scale)});
  return {out, final_state};
}

constexpr auto& chunk_gated_delta_rule = run_rule<Form::chunk>;
constexpr auto& fused_recurrent_gated_delta_rule = run_rule<Form::recurrent>;

constexpr const char* kSignature =
    "(Tensor q, Tensor k, Tensor v, Tensor? g, Tensor? gk, Tensor? gv, Tensor? beta, Tensor? A_log, Tensor? dt_bias, "
    "Tensor? initial_state, Tensor? cu_seqlens, float? scale, bool use_qk_l2norm_in_kernel, float beta_sigmoid_scale, "
    "bool state_v_first, bool output_final_state) -> (Tensor, Tensor)";
TEGULA_OPERATOR(chunk_gated_delta_rule, kSignature);
TEGULA_OPERATOR(fused_recurrent_gated_delta_rule, kSignature);

}  // namespace
}  // namespace tegula::bridge
