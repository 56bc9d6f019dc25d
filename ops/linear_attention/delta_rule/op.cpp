#include <algorithm>
#include <cmath>
#include <string>
#include <tuple>
#include <vector>

#include "linear_attention/delta_rule/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// What one of the four public functions asks of its arguments.
struct Form {
  const char* name;
  bool is_chunked;
  bool is_kda;
};

constexpr Form kChunkRule{"chunk_gated_delta_rule", true, false};
constexpr Form kRecurrentRule{"fused_recurrent_gated_delta_rule", false, false};
constexpr Form kChunkKda{"chunk_kda", true, true};
constexpr Form kRecurrentKda{"fused_recurrent_kda", false, true};

constexpr const char* kArguments =
    "Tensor q, Tensor k, Tensor v, Tensor? g, Tensor? gk, Tensor? gv, Tensor? beta, Tensor? A_log, Tensor? dt_bias, "
    "Tensor? initial_state, Tensor? cu_seqlens, float? scale, bool use_qk_l2norm_in_kernel, float beta_sigmoid_scale, "
    "bool state_v_first, bool output_final_state, ";

struct Arguments {
  const Tensor &q, &k, &v;
  const OptionalTensor &g, &gk, &gv, &beta, &a_log, &dt_bias, &initial_state, &cu_seqlens;
  std::optional<double> scale;
  bool normalise;
  double beta_sigmoid_scale;
  bool state_v_first;
  bool output_final_state;
  double lower_bound;

  TensorView keys_first(const OptionalTensor& state) const {
    return state_v_first ? Call::view(state).transposed(2, 3) : Call::view(state);
  }
};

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
  const Index count = call.count_sequences(*cu_seqlens);
  if (batch != 1) call.refuse("cu_seqlens", "used with a batch of 1", "a batch of " + std::to_string(batch));
  return count;
}

// Returns the shape of the states.
Shape check(Call& call, const Form& form, const Arguments& in) {
  check_heads(call, in.q, in.k, in.v);
  const Index heads = in.v.size(2);
  const Index key_dim = in.k.size(3);
  const Shape per_head{in.v.size(0), in.v.size(1), heads};
  const Shape per_key_channel{in.v.size(0), in.v.size(1), heads, key_dim};

  const bool needs_gates = form.is_chunked || form.is_kda;
  if (!in.g && (needs_gates || in.a_log || in.lower_bound != 0)) call.refuse("g", "a tensor", "None");
  if (!in.beta && (needs_gates || in.beta_sigmoid_scale != 0)) call.refuse("beta", "a tensor", "None");
  if (in.gk && form.is_kda) call.refuse("gk", "None", "a tensor");
  call.expect_floats("g", in.g, form.is_kda ? per_key_channel : per_head);
  call.expect_floats("gk", in.gk, per_key_channel);
  call.expect_floats("gv", in.gv, shape_of(in.v));
  call.expect_floats("beta", in.beta, !form.is_chunked && in.beta && in.beta->dim() == 4 ? shape_of(in.v) : per_head);
  call.expect_floats("A_log", in.a_log, {heads});
  call.expect_floats("dt_bias", in.dt_bias, {form.is_kda ? heads * key_dim : heads});

  Shape states{count_sequences(call, in.cu_seqlens, in.v.size(0)), heads, key_dim, in.v.size(3)};
  if (in.state_v_first) std::swap(states[2], states[3]);
  call.expect_floats("initial_state", in.initial_state, states);
  return states;
}

// Without the results.
DeltaRuleParams params_of(const Call& call, const Arguments& in) {
  return {.op = call.op(),
          .q = Call::view(in.q),
          .k = Call::view(in.k),
          .v = Call::view(in.v),
          .g = Call::view(in.g),
          .gk = Call::view(in.gk),
          .gv = Call::view(in.gv),
          .beta = Call::view(in.beta),
          .a_log = Call::view(in.a_log),
          .dt_bias = Call::view(in.dt_bias),
          .initial_state = in.keys_first(in.initial_state),
          .cu_seqlens = Call::view(in.cu_seqlens),
          .out = {},
          .final_state = {},
          .scale = static_cast<float>(in.scale.value_or(1 / std::sqrt(std::max<Index>(in.k.size(3), 1)))),
          .normalise = in.normalise,
          .beta_sigmoid_scale = static_cast<float>(in.beta_sigmoid_scale),
          .gate_bound = static_cast<float>(in.lower_bound)};
}

std::tuple<Tensor, Tensor> run_forward(const Form& form, const Arguments& in) {
  Call call(form.name);
  Shape states = check(call, form, in);
  if (!in.output_final_state) states[0] = 0;
  const Tensor out = Call::empty(shape_of(in.v), Call::dtype_of(form.is_chunked ? in.q : in.v));
  const Tensor final_state = Call::empty(states, DType::f32);
  DeltaRuleParams params = params_of(call, in);
  params.out = Call::view(out);
  if (in.output_final_state) params.final_state = in.keys_first(final_state);
  Call::launch(delta_rule, params);
  return {out, final_state};
}

std::vector<Tensor> run_backward(const OptionalTensor& d_out, const OptionalTensor& d_final_state, const Arguments& in,
                                 Index needed) {
  Call call("delta_rule_backward");
  const Shape states = check(call, in.g && in.g->dim() == 4 ? kRecurrentKda : kRecurrentRule, in);
  if (in.gv) call.refuse("gv", "None", "a tensor");
  if (in.beta) call.expect_layout("beta", *in.beta, "[B, T, HV]");
  if (in.dt_bias && !in.a_log && in.lower_bound == 0) call.refuse("dt_bias", "None without a gate", "a tensor");
  call.expect_floats("d_out", d_out, shape_of(in.v));
  call.expect_floats("d_final_state", d_final_state, states);

  Gradients gradients(needed);
  Call::launch(tegula::delta_rule_backward, {.rule = params_of(call, in),
                                             .d_out = Call::view(d_out),
                                             .d_final_state = in.keys_first(d_final_state),
                                             .d_q = Call::view(gradients.next(in.q)),
                                             .d_k = Call::view(gradients.next(in.k)),
                                             .d_v = Call::view(gradients.next(in.v)),
                                             .d_g = Call::view(gradients.next(in.g)),
                                             .d_gk = Call::view(gradients.next(in.gk)),
                                             .d_beta = Call::view(gradients.next(in.beta)),
                                             .d_a_log = Call::view(gradients.next(in.a_log)),
                                             .d_dt_bias = Call::view(gradients.next(in.dt_bias)),
                                             .d_initial_state = in.keys_first(gradients.next(in.initial_state))});
  return gradients.list();
}

// The dispatcher passes the members of Arguments one by one.
template <class... Members>
struct Unpacked {
  template <const Form* form>
  static std::tuple<Tensor, Tensor> forward(Members... members) {
    return run_forward(*form, {members...});
  }

  static std::vector<Tensor> backward(const OptionalTensor& d_out, const OptionalTensor& d_final_state,
                                      Members... members, Index needed) {
    return run_backward(d_out, d_final_state, {members...}, needed);
  }
};

using Given = const Tensor&;
using Maybe = const OptionalTensor&;
using Rule = Unpacked<Given, Given, Given, Maybe, Maybe, Maybe, Maybe, Maybe, Maybe, Maybe, Maybe,
                      std::optional<double>, bool, double, bool, bool, double>;

constexpr auto& chunk_gated_delta_rule = Rule::forward<&kChunkRule>;
constexpr auto& fused_recurrent_gated_delta_rule = Rule::forward<&kRecurrentRule>;
constexpr auto& chunk_kda = Rule::forward<&kChunkKda>;
constexpr auto& fused_recurrent_kda = Rule::forward<&kRecurrentKda>;
constexpr auto& delta_rule_backward = Rule::backward;

// The default lets exported graphs that have no such argument load.
std::string forward_signature() { return std::string("(") + kArguments + "float lower_bound=0.0) -> (Tensor, Tensor)"; }

TEGULA_CUDA_OPERATOR(chunk_gated_delta_rule, forward_signature());
TEGULA_CUDA_OPERATOR(fused_recurrent_gated_delta_rule, forward_signature());
TEGULA_CUDA_OPERATOR(chunk_kda, forward_signature());
TEGULA_CUDA_OPERATOR(fused_recurrent_kda, forward_signature());
TEGULA_OPERATOR(delta_rule_backward, std::string("(Tensor? d_out, Tensor? d_final_state, ") + kArguments +
                                         "float lower_bound, int needed) -> Tensor[]");

}  // namespace
}  // namespace tegula::bridge
