// The stages under the names and argument orders of pto-kernels.

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "linear_attention/delta_stages/stage_call.h"

namespace tegula::bridge {
namespace {

using OptionalIndex = std::optional<Index>;
using Batch = StageCall::Batch;

template <Rule rule>
Tensor sum_gates(const Tensor& g, Index batch_size, Index seq_len, const OptionalTensor& cu_seqlens, Index chunk_size) {
  StageCall call(rule == Rule::gdn ? "pto_gdn_chunk_cumsum" : "pto_kda_gate_cumsum", rule);
  call.expect_floats("g", g);
  call.expect_layout("g", g, rule == Rule::gdn ? "[T, H]" : "[T, H, K]");
  call.expect_sequences(g.size(0), {batch_size, seq_len, cu_seqlens});
  Tensor sums = Call::empty(shape_of(g), DType::f32);
  // Heads and channels are summed alike, so they make one long row wherever they are evenly spaced.
  const auto rows = [&](const Tensor& tensor) {
    TensorView view = rule == Rule::gdn ? Call::view(tensor).unsqueezed(1) : Call::view(tensor);
    if (rule == Rule::kda && g.stride(1) == g.size(2) * g.stride(2)) view.sizes[2] *= std::exchange(view.sizes[1], 1);
    return call.by_token(view);
  };
  Call::launch(chunk_cumsum, {call.chunking(chunk_size), rows(g), rows(sums)});
  return sums;
}

constexpr auto& pto_gdn_chunk_cumsum = sum_gates<Rule::gdn>;
constexpr auto& pto_kda_gate_cumsum = sum_gates<Rule::kda>;

Tensor find_scores(const StageCall& call, ChunkScoresParams params, const Tensor& k, Index chunk_size) {
  params.chunking = call.chunking(chunk_size);
  Tensor scores = call.empty_values(chunk_size, k);
  params.scores = call.by_token(Call::view(scores));
  Call::launch(chunk_scores, params);
  return scores;
}

Tensor pto_gdn_scaled_dot_kkt(const Tensor& k, const Tensor& beta, const Tensor& sums, const Tensor& mask,
                              Index batch_size, Index seq_len, const OptionalTensor& cu_seqlens) {
  StageCall call("pto_gdn_scaled_dot_kkt", Rule::gdn);
  ChunkScoresParams params;
  params.k = call.keys("K", k, {batch_size, seq_len, cu_seqlens});
  params.beta = call.per_head("Beta", beta);
  params.gate_sums = call.gate_sums("G", sums);
  params.mask = call.mask("Msk", mask);
  return find_scores(call, params, k, mask.size(0));
}

Tensor pto_kda_kkt(const Tensor& k, const Tensor& sums, const Tensor& beta, Index batch_size, Index seq_len,
                   const OptionalTensor& cu_seqlens, Index chunk_size) {
  StageCall call("pto_kda_kkt", Rule::kda);
  ChunkScoresParams params;
  params.k = call.keys("K", k, {batch_size, seq_len, cu_seqlens});
  params.gate_sums = call.gate_sums("G_cs", sums);
  params.beta = call.per_head("Beta", beta);
  return find_scores(call, params, k, chunk_size);
}

// Returns W and U.
std::pair<Tensor, Tensor> find_wy(StageCall call, const Tensor& k, const Tensor& v, const Tensor& beta,
                                  const Tensor& sums, const char* inverse_name, const Tensor& inverse,
                                  const Batch& batch) {
  ChunkWyParams params;
  params.k = call.keys("K", k, batch);
  params.v = call.values("V", v, "[T, H, V]");
  params.beta = call.per_head("Beta", beta);
  params.gate_sums = call.gate_sums("G", sums);
  params.inverse = call.values(inverse_name, inverse, "[T, H, C]");
  if (inverse.size(2) == 0) call.refuse(inverse_name, "[T, H, C] with C > 0", to_text(shape_of(inverse)));
  params.chunking = call.chunking(inverse.size(2));
  const Tensor w = call.empty_values(call.key_width(), k);
  const Tensor u = call.empty_values(v.size(2), k);
  params.w = call.by_token(Call::view(w));
  params.u = call.by_token(Call::view(u));
  Call::launch(chunk_wy, params);
  return {w, u};
}

std::vector<Tensor> pto_gdn_wy_fast(const Tensor& k, const Tensor& v, const Tensor& beta, const Tensor& sums,
                                    const Tensor& inverse, Index batch_size, Index seq_len,
                                    const OptionalTensor& cu_seqlens) {
  const auto [w, u] =
      find_wy({"pto_gdn_wy_fast", Rule::gdn}, k, v, beta, sums, "A", inverse, {batch_size, seq_len, cu_seqlens});
  return {w, u};
}

std::tuple<Tensor, Tensor> pto_kda_wy(const Tensor& k, const Tensor& v, const Tensor& sums, const Tensor& beta,
                                      const Tensor& inverse, Index batch_size, Index seq_len,
                                      const OptionalTensor& cu_seqlens) {
  const auto [w, u] =
      find_wy({"pto_kda_wy", Rule::kda}, k, v, beta, sums, "INV", inverse, {batch_size, seq_len, cu_seqlens});
  return {u, w};
}

template <Rule rule>
std::tuple<Tensor, Tensor, Tensor> find_states(const Tensor& k, const Tensor& w, const Tensor& u, const Tensor& sums,
                                               const OptionalTensor& cu_seqlens, OptionalIndex batch_size,
                                               OptionalIndex seq_len, OptionalIndex total_chunks, Index chunk_size,
                                               const OptionalTensor& initial_state, bool output_final_state) {
  StageCall call(rule == Rule::gdn ? "pto_chunk_h" : "pto_kda_chunk_h", rule);
  ChunkStatesParams params;
  params.k = call.keys("K", k, {batch_size, seq_len, cu_seqlens});
  params.w = call.values("W", w, "[T, H, K]", call.key_width());
  params.u = call.values("U", u, "[T, H, V]");
  params.gate_sums = call.gate_sums("G", sums);
  params.chunking = call.chunking(chunk_size);
  const auto states_of = [&](Index count) { return Shape{count, call.heads(), call.key_width(), u.size(2)}; };
  call.expect_floats("initial_state", initial_state, states_of(call.sequences()));
  params.initial_state = Call::view(initial_state);

  const Tensor states = Call::empty(states_of(call.total_chunks(total_chunks, params.chunking)), Call::dtype_of(k));
  const Tensor corrected = call.empty_values(u.size(2), k);
  const Tensor final_state = Call::empty(states_of(output_final_state ? call.sequences() : 0), Call::dtype_of(k));
  params.states = Call::view(states);
  params.corrected = call.by_token(Call::view(corrected));
  if (output_final_state) params.final_state = Call::view(final_state);
  Call::launch(chunk_states, params);
  return {states, corrected, final_state};
}

constexpr auto& pto_chunk_h = find_states<Rule::gdn>;
constexpr auto& pto_kda_chunk_h = find_states<Rule::kda>;

// All but the states, whose shape and count each rule gives in its own way.
ChunkOutputParams output_inputs(StageCall& call, const Tensor& q, const Tensor& k, const char* values_name,
                                const Tensor& values, const Tensor& sums, const char* mask_name, const Tensor& mask,
                                const Batch& batch) {
  ChunkOutputParams params;
  params.q = call.keys("Q", q, batch);
  params.k = call.keys_like("K", k, q);
  params.corrected = call.values(values_name, values, "[T, H, V]");
  params.gate_sums = call.gate_sums("G", sums);
  params.mask = call.mask(mask_name, mask);
  return params;
}

Tensor find_output(const StageCall& call, ChunkOutputParams params, const Tensor& q) {
  Tensor out = call.empty_values(params.corrected.sizes[3], q);
  params.out = call.by_token(Call::view(out));
  Call::launch(chunk_output, params);
  return out;
}

Tensor pto_gdn_chunk_o(const Tensor& q, const Tensor& k, const Tensor& values, const Tensor& states, const Tensor& sums,
                       const Tensor& mask, Index batch_size, Index seq_len, const OptionalTensor& cu_seqlens) {
  StageCall call("pto_gdn_chunk_o", Rule::gdn);
  ChunkOutputParams params =
      output_inputs(call, q, k, "V", values, sums, "Msk", mask, {batch_size, seq_len, cu_seqlens});
  params.chunking = call.chunking(mask.size(0), "S");
  call.expect_floats("S", states);
  call.expect_layout("S", states, "[NC * H, K, V]");
  const Index count =
      call.heads() == 0 ? 0 : call.total_chunks(states.size(0) / call.heads(), params.chunking, &states);
  call.expect_shape("S", states, {count * call.heads(), call.key_width(), values.size(2)});
  params.states = Call::view(states).unflattened(0, count, call.heads());
  return find_output(call, params, q);
}

Tensor pto_kda_chunk_o(const Tensor& q, const Tensor& k, const Tensor& values, const Tensor& states, const Tensor& sums,
                       const Tensor& mask, const OptionalTensor& cu_seqlens, OptionalIndex batch_size,
                       OptionalIndex seq_len, OptionalIndex total_chunks) {
  StageCall call("pto_kda_chunk_o", Rule::kda);
  ChunkOutputParams params =
      output_inputs(call, q, k, "V_corr", values, sums, "Mask", mask, {batch_size, seq_len, cu_seqlens});
  params.chunking = call.chunking(mask.size(0));
  const Index count = call.total_chunks(total_chunks, params.chunking);
  call.expect_floats("S", states);
  call.expect_layout("S", states, "[NC, H, K, V]");
  call.expect_shape("S", states, {states.size(0), call.heads(), call.key_width(), values.size(2)});
  call.expect_count("total_chunks", count, states.size(0), "chunks in S");
  params.states = Call::view(states);
  return find_output(call, params, q);
}

// The schemas end in one of two ways. Python cannot require an argument after one with a default, so the checks do.
const std::string kSizesFirst = "SymInt batch_size, SymInt seq_len, Tensor? cu_seqlens=None";
const std::string kSizesLast =
    "Tensor? cu_seqlens=None, SymInt? batch_size=None, SymInt? seq_len=None, SymInt? total_chunks=None";

const std::string kCumsum = "(Tensor g, " + kSizesFirst + ", *, int chunk_size=128) -> Tensor";
const std::string kStates =
    "(Tensor K, Tensor W, Tensor U, Tensor G, Tensor? cu_seqlens, SymInt? batch_size, SymInt? seq_len, "
    "SymInt? total_chunks, int chunk_size, Tensor? initial_state, bool output_final_state) -> (Tensor, Tensor, Tensor)";

TEGULA_OPERATOR(pto_gdn_chunk_cumsum, kCumsum);
TEGULA_OPERATOR(pto_gdn_scaled_dot_kkt, "(Tensor K, Tensor Beta, Tensor G, Tensor Msk, " + kSizesFirst + ") -> Tensor");
TEGULA_OPERATOR(pto_gdn_wy_fast,
                "(Tensor K, Tensor V, Tensor Beta, Tensor G, Tensor A, " + kSizesFirst + ") -> Tensor[]");
TEGULA_OPERATOR(pto_chunk_h, kStates);
TEGULA_OPERATOR(pto_gdn_chunk_o,
                "(Tensor Q, Tensor K, Tensor V, Tensor S, Tensor G, Tensor Msk, " + kSizesFirst + ") -> Tensor");

TEGULA_OPERATOR(pto_kda_gate_cumsum, kCumsum);
TEGULA_OPERATOR(pto_kda_kkt,
                "(Tensor K, Tensor G_cs, Tensor Beta, " + kSizesFirst + ", *, int chunk_size=128) -> Tensor");
TEGULA_OPERATOR(pto_kda_wy,
                "(Tensor K, Tensor V, Tensor G, Tensor Beta, Tensor INV, " + kSizesFirst + ") -> (Tensor, Tensor)");
TEGULA_OPERATOR(pto_kda_chunk_h, kStates);
TEGULA_OPERATOR(pto_kda_chunk_o,
                "(Tensor Q, Tensor K, Tensor V_corr, Tensor S, Tensor G, Tensor Mask, " + kSizesLast + ") -> Tensor");

}  // namespace
}  // namespace tegula::bridge
