#include "linear_attention/delta_stages/npu.h"

#include "linear_attention/delta_stages/tasks.h"

namespace tegula::npu {

static Chunks chunks_of(Queue& queue, const Chunking& chunking, const TensorView& like) {
  return queue.chunks(chunking.op, chunking.cu_seqlens, like, chunking.length);
}

static Matrices heads(Queue& queue, const char* name, const TensorView& tensor) {
  expect_narrow_heads(name, tensor);
  return queue.matrices(name, tensor);
}

// `states` has one for each chunk, if it is given.
template <class Params>
static ChunkStage stage_of(Queue& queue, const Params& params, const TensorView& states = {}) {
  const Chunks chunks = chunks_of(queue, params.chunking, params.gate_sums);
  if (states && queue.can_read_values())
    HeadChunks(params.chunking, params.gate_sums).expect_one_for_each_chunk(states);
  if (params.gate_sums.row_length() != 1) decline("G", "a gate for each head", "one for each channel");
  if (chunks.length > ChunkStage::kLongestChunk) {
    decline("the chunks", "at most " + std::to_string(ChunkStage::kLongestChunk) + " long",
            std::to_string(chunks.length));
  }
  return {chunks, {queue.matrices("G", params.gate_sums)}, heads(queue, "K", params.k)};
}

static void chunk_cumsum(const ChunkCumsumParams& params, Queue& queue) {
  queue.run_on_vectors(ChunkCumsum::kProgram,
                       ChunkCumsum{chunks_of(queue, params.chunking, params.gates), queue.matrices("g", params.gates),
                                   queue.matrices("the result", params.gate_sums)});
}

static void chunk_scores(const ChunkScoresParams& params, Queue& queue) {
  queue.run_pipeline(ChunkScores::kProgram, ChunkScores{{stage_of(queue, params)},
                                                        queue.matrices("Beta", params.beta),
                                                        queue.matrix("Msk", params.mask),
                                                        queue.matrices("the result", params.scores)});
}

static void chunk_wy(const ChunkWyParams& params, Queue& queue) {
  queue.run_pipeline(ChunkWy::kProgram, ChunkWy{{stage_of(queue, params)},
                                                heads(queue, "V", params.v),
                                                queue.matrices("Beta", params.beta),
                                                queue.matrices("A", params.inverse),
                                                queue.matrices("W", params.w),
                                                queue.matrices("U", params.u)});
}

static void chunk_states(const ChunkStatesParams& params, Queue& queue) {
  queue.run_pipeline(
      ChunkStates::kProgram,
      ChunkStates{stage_of(queue, params, params.states), queue.matrices("W", params.w), queue.matrices("U", params.u),
                  queue.matrices("initial_state", params.initial_state, Layouts::rows_or_columns),
                  queue.matrices("the states", params.states), queue.matrices("the new values", params.corrected),
                  queue.matrices("the final state", params.final_state)});
}

static void chunk_output(const ChunkOutputParams& params, Queue& queue) {
  queue.run_pipeline(ChunkOutput::kProgram, ChunkOutput{{stage_of(queue, params, params.states)},
                                                        queue.matrices("Q", params.q),
                                                        heads(queue, "V", params.corrected),
                                                        queue.matrices("S", params.states),
                                                        queue.matrix("Msk", params.mask),
                                                        queue.matrices("the result", params.out)});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(chunk_cumsum, ChunkCumsumParams);
TEGULA_ASCEND_LAUNCHER(chunk_scores, ChunkScoresParams);
TEGULA_ASCEND_LAUNCHER(chunk_wy, ChunkWyParams);
TEGULA_ASCEND_LAUNCHER(chunk_states, ChunkStatesParams);
TEGULA_ASCEND_LAUNCHER(chunk_output, ChunkOutputParams);
