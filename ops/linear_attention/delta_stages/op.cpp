// The stages under the names and argument orders of pto-kernels.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "linear_attention/delta_stages/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// GDN has a gate for each head, and KDA one for each key channel. KDA also puts the heads of its keys first.
enum class Rule : std::uint8_t { gdn, kda };

// Checks the arguments of a stage in the layouts of pto-kernels, and turns them into the kernels' [B, H, T, ...].
// The sizes come from the first tensor that has them. Call `keys` or `expect_sequences` first.
class StageCall : public Call {
 public:
  struct Batch {
    std::optional<Index> size;
    std::optional<Index> seq_len;
    const OptionalTensor& cu_seqlens;
  };

  StageCall(const char* op, Rule rule) : Call(op), rule_(rule) {}

  void expect_sequences(Index tokens, const Batch& batch) {
    tokens_ = tokens;
    sequences_ = required("batch_size", batch.size);
    length_ = required("seq_len", batch.seq_len);
    if (batch.cu_seqlens && batch.cu_seqlens->numel() != 1) {
      expect_count("batch_size", sequences_, count_sequences(*batch.cu_seqlens), "sequences in cu_seqlens");
      cu_seqlens_ = view(batch.cu_seqlens);
      length_ = tokens;
    } else if (sequences_ < 0 || (sequences_ == 0 ? tokens : tokens % sequences_) != 0) {
      refuse("batch_size", "a divisor of the " + std::to_string(tokens) + " tokens" + as_keys_say(),
             std::to_string(sequences_));
    } else if (sequences_ == 0) {
      length_ = 0;
    } else if (length_ != tokens / sequences_) {
      refuse("seq_len", std::to_string(tokens / sequences_) + ", the number of tokens over batch_size" + as_keys_say(),
             std::to_string(length_));
    }
  }

  // [T, HK, K], or [HK, T, K] for KDA.
  TensorView keys(const char* name, const Tensor& keys, const Batch& batch) {
    expect_floats(name, keys);
    expect_layout(name, keys, keys_layout());
    keys_name_ = name;
    key_heads_ = keys.size(rule_ == Rule::gdn ? 1 : 0);
    key_width_ = keys.size(2);
    expect_sequences(keys.size(rule_ == Rule::gdn ? 0 : 1), batch);
    return keys_like(name, keys, keys);
  }

  TensorView keys_like(const char* name, const Tensor& keys, const Tensor& first) {
    expect_floats(name, keys, shape_of(first));
    return rule_ == Rule::gdn ? by_token(view(keys)) : by_head(view(keys));
  }

  // [T, H, width], of any width unless one is given.
  TensorView values(const char* name, const Tensor& values, const char* layout, std::optional<Index> width = {}) {
    expect_heads(name, values, layout, 1);
    expect_fit(name, values, {tokens_, heads_, width.value_or(values.size(2))});
    return by_token(view(values));
  }

  // [H, T].
  TensorView per_head(const char* name, const Tensor& tensor) {
    expect_heads(name, tensor, "[H, T]", 0);
    expect_fit(name, tensor, {heads_, tokens_});
    return by_head(view(tensor).unsqueezed(2));
  }

  // [H, T], or [H, T, K] for KDA.
  TensorView gate_sums(const char* name, const Tensor& sums) {
    if (rule_ == Rule::gdn) return per_head(name, sums);
    expect_heads(name, sums, "[H, T, K]", 0);
    expect_fit(name, sums, {heads_, tokens_, key_width_});
    return by_head(view(sums));
  }

  TensorView mask(const char* name, const Tensor& mask) {
    expect_floats(name, mask);
    expect_layout(name, mask, "[C, C]");
    if (mask.size(0) != mask.size(1) || mask.size(0) == 0) refuse(name, "[C, C] with C > 0", to_text(shape_of(mask)));
    return view(mask);
  }

  Chunking chunking(Index chunk_size, const char* count_from = "total_chunks") const {
    if (chunk_size < 1) refuse("chunk_size", "positive", std::to_string(chunk_size));
    return {op(), chunk_size, cu_seqlens_, count_from};
  }

  // Only the kernel reads cu_seqlens. The bounds here keep a wild count from being allocated before that.
  // `states` is the tensor whose shape gave the count, if one did.
  Index total_chunks(std::optional<Index> given, const Chunking& chunking, const Tensor* states = nullptr) const {
    const Index count = required(chunking.count_from, given);
    const Index each = length_ == 0 ? 0 : (length_ - 1) / chunking.length + 1;
    const Index least = cu_seqlens_ ? each : sequences_ * each;
    const Index most = cu_seqlens_ ? least + sequences_ - 1 : least;
    if (count >= least && count <= most) return count;

    const char* bound = least == most ? "" : (count < least ? "at least " : "at most ");
    const std::string rule = "the number of chunks, which is " +
                             (bound + std::to_string(count < least ? least : most)) +
                             " for T = " + std::to_string(tokens_) + ", N = " + std::to_string(sequences_) +
                             " and C = " + std::to_string(chunking.length);
    if (states == nullptr) refuse(chunking.count_from, rule, std::to_string(count));
    refuse(chunking.count_from, "[NC * H, K, V] with H = " + std::to_string(heads_) + " and NC " + rule,
           to_text(shape_of(*states)));
  }

  void expect_count(const char* name, Index got, Index count, const char* of_what) const {
    if (got != count) refuse(name, std::to_string(count) + ", the number of " + of_what, std::to_string(got));
  }

  Index sequences() const { return sequences_; }
  Index heads() const { return heads_; }
  Index key_width() const { return key_width_; }
  Tensor empty_values(Index width, const Tensor& like) const { return empty({tokens_, heads_, width}, dtype_of(like)); }

  // From [T, H, D].
  TensorView by_token(const TensorView& tensor) const {
    return tensor.unflattened(0, cu_seqlens_ ? 1 : sequences_, length_).transposed(1, 2);
  }

 private:
  TensorView by_head(const TensorView& tensor) const { return by_token(tensor.transposed(0, 1)); }

  const char* keys_layout() const { return rule_ == Rule::gdn ? "[T, HK, K]" : "[HK, T, K]"; }

  // For errors. Keys in the other rule's layout pass their own checks, and make a later argument look wrong.
  std::string as_keys_say() const {
    if (keys_name_ == nullptr) return "";
    const Shape shape =
        rule_ == Rule::gdn ? Shape{tokens_, key_heads_, key_width_} : Shape{key_heads_, tokens_, key_width_};
    return std::string(" (") + keys_name_ + " is read as " + keys_layout() + " = " + to_text(shape) + ")";
  }

  void expect_fit(const char* name, const Tensor& tensor, const Shape& shape) const {
    if (std::ranges::equal(tensor.sizes(), shape)) return;
    refuse(name, "of shape " + to_text(shape) + as_keys_say(), to_text(shape_of(tensor)));
  }

  Index required(const char* name, std::optional<Index> value) const {
    if (!value) refuse(name, "given", "None");
    return *value;
  }

  void expect_heads(const char* name, const Tensor& tensor, const char* layout, int dim) {
    expect_floats(name, tensor);
    expect_layout(name, tensor, layout);
    if (heads_ >= 0) return;
    heads_ = tensor.size(dim);
    if ((key_heads_ == 0 ? heads_ : heads_ % key_heads_) != 0) {
      refuse(name,
             layout + (" with H a multiple of the keys' " + std::to_string(key_heads_)) + " heads" + as_keys_say(),
             to_text(shape_of(tensor)));
    }
  }

  Rule rule_;
  const char* keys_name_ = nullptr;
  Index tokens_ = 0;
  Index sequences_ = 0;
  Index length_ = 0;  // of a batch entry
  Index key_heads_ = 0;
  Index key_width_ = 0;
  Index heads_ = -1;
  TensorView cu_seqlens_;
};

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
