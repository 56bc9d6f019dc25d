// The gated delta rule as the chain of its stages, which pass fp32 to each other through global memory.

#include "linear_attention/delta_stages/npu.h"

#include "linear_attention/delta_rule/ascend.h"
#include "linear_attention/delta_rule/kernel.h"
#include "linear_attention/tri_inv/ascend.h"

namespace tegula::npu {

static void expect_scalar_gates(const DeltaRuleParams& params) {
  if (params.g.rank == 4) decline("g", "[B, T, HV]", "a gate for each channel");
  if (params.beta.rank == 4) decline("beta", "[B, T, HV]", "a value for each channel");
  if (params.gk || params.gv) decline(params.gk ? "gk" : "gv", "None", "a tensor");
  if (params.gate_bound != 0) decline("lower_bound", "None", std::to_string(params.gate_bound));
}

// Each column of [B, 1, T, columns], from the first one on, as a head of [B, heads, T, 1].
static Matrices columns_as_heads(const Matrices& tensor, Index first, Index heads) {
  return {tensor.first.col_range(first, 1), tensor.outer, heads, tensor.outer_stride, 1};
}

static void delta_rule(const DeltaRuleParams& params, Queue& queue) {
  constexpr Index kChunk = 64;
  const Chunks chunks = queue.chunks(params.op, params.cu_seqlens, params.v.transposed(1, 2), kChunk);
  expect_scalar_gates(params);
  expect_narrow_heads("k", params.k);
  expect_narrow_heads("v", params.v);
  const Index batch = params.v.sizes[0], tokens = params.v.sizes[1], heads = params.v.sizes[2];
  const Index value_width = params.v.sizes[3];
  const Index key_heads = params.k.sizes[2], key_width = params.k.sizes[3];
  if (heads == 0 || value_width == 0) return;

  const auto by_head = [&](const char* name, const TensorView& view) {
    return queue.matrices(name, view.transposed(1, 2));
  };
  const auto by_token = [&](const char* name, const TensorView& view) {
    return view ? queue.matrices(name, view.unsqueezed(1)) : Matrices{};
  };
  const auto floats = [&](auto... sizes) {
    return queue.matrices("the workspace", queue.take(DType::f32, {sizes...}));
  };
  const Index one = 1, length = chunks.length;

  const Matrices v = by_head("v", params.v), out = by_head("the result", params.out);
  const Matrices initial_state = queue.matrices("initial_state", params.initial_state, Layouts::rows_or_columns);
  const Matrices final_state = queue.matrices("the final state", params.final_state, Layouts::rows_or_columns);
  const DeltaInputs inputs{by_token("g", params.g),
                           by_token("beta", params.beta),
                           queue.matrix("A_log", params.a_log),
                           queue.matrix("dt_bias", params.dt_bias),
                           by_head("q", params.q),
                           by_head("k", params.k),
                           floats(batch, one, tokens, 2 * heads),
                           floats(batch, one, tokens, heads),
                           params.normalise ? floats(batch, key_heads, tokens, key_width) : Matrices{},
                           params.normalise ? floats(batch, key_heads, tokens, key_width) : Matrices{},
                           params.beta_sigmoid_scale};
  const Matrices sums = floats(batch, one, tokens, 2 * heads), beta = columns_as_heads(inputs.betas, 0, heads);
  const Matrices scores = floats(batch, heads, tokens, length), inverse = floats(batch, heads, tokens, length);
  const Matrices w = floats(batch, heads, tokens, key_width), u = floats(batch, heads, tokens, value_width);
  const Matrices corrected = floats(batch, heads, tokens, value_width);
  const Matrices states = floats(chunks.at_most(), heads, key_width, value_width);
  const ChunkStage stage{chunks,
                         {columns_as_heads(sums, 0, heads), columns_as_heads(sums, heads, heads)},
                         params.normalise ? inputs.unit_k : inputs.k};

  queue.run_on_vectors("linear_attention/delta_rule/ascend", inputs);
  queue.run_on_vectors(ChunkCumsum::kProgram, ChunkCumsum{chunks, inputs.gates, sums});
  queue.run_pipeline(ChunkScores::kProgram, ChunkScores{{stage}, beta, {}, scores});
  queue.run_pipeline(InverseByProducts::kProgram, InverseByProducts{{scores, inverse, chunks}});
  queue.run_pipeline(ChunkWy::kProgram, ChunkWy{{stage}, v, beta, inverse, w, u});
  queue.run_pipeline(ChunkStates::kProgram, ChunkStates{stage, w, u, initial_state, states, corrected, final_state});
  queue.run_pipeline(
      ChunkOutput::kProgram,
      ChunkOutput{{stage}, params.normalise ? inputs.unit_q : inputs.q, corrected, states, {}, out, params.scale});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(delta_rule, DeltaRuleParams);
