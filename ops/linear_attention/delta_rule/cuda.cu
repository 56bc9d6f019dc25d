// Chooses between the two CUDA kernels, and does for them what is too rare to deserve their registers.

#include <string>

#include "core/error.h"
#include "linear_attention/delta_rule/cuda_inputs.cuh"

namespace tegula::cuda {
namespace {

// Up to this mean length, a chunk's preparation takes longer than the tokens do one by one.
constexpr Index kFewTokens = 16;

// Clears the tokens before the first bound and after the last. Valid bounds leave none.
__global__ void clear_outside_sequences(const __grid_constant__ TensorView out,
                                        const __grid_constant__ TensorView cu_seqlens) {
  const Index tokens = out.sizes[1];
  const Index width = out.sizes[3];
  const auto clear = [&](Range range) {
    for (Index token = range.begin + blockIdx.x; token < range.end; token += gridDim.x) {
      for (Index index = threadIdx.x; index < out.sizes[2] * width; index += blockDim.x) {
        store(out, offset_of(out, 0, token, index / width, index % width), 0);
      }
    }
  };
  clear({0, sequence_bound(cu_seqlens, 0, tokens)});
  clear({sequence_bound(cu_seqlens, cu_seqlens.sizes[0] - 1, tokens), tokens});
}

// Between states that differ in their number of columns. Those that `from` lacks are zero.
__global__ void copy_states(const __grid_constant__ TensorView from, const __grid_constant__ TensorView to) {
  const Index sequence = blockIdx.x / to.sizes[1];
  const Index head = blockIdx.x % to.sizes[1];
  for (Index row = warp_index(); row < to.sizes[2]; row += blockDim.x / kWarp) {
    for (Index col = lane_index(); col < to.sizes[3]; col += kWarp) {
      const float value = col < from.sizes[3] ? load(from, offset_of(from, sequence, head, row, col)) : 0;
      store(to, offset_of(to, sequence, head, row, col), value);
    }
  }
}

void launch_copy(const TensorView& from, const TensorView& to, Queue& queue) {
  if (from.data != to.data) launch(queue, copy_states, {to.sizes[0] * to.sizes[1], 1024}, from, to);
}

// The state itself if it has a dense axis, or else room for one that has.
TensorView dense_stand_in(const TensorView& state, Queue& queue) {
  if (!state || dense_axis(state) != DenseAxis::none) return state;
  const auto& sizes = state.sizes;
  const Index cols = round_up(sizes[3], 4);
  return TensorView::contiguous(queue.take<float>(sizes[0] * sizes[1] * sizes[2] * cols), DType::f32,
                                {sizes[0], sizes[1], sizes[2], cols});
}

bool suits_chunks(const DeltaRuleParams& params) {
  const bool differs_by_channel = params.g.rank == 4 || params.gk || params.gv || params.beta.rank == 4;
  return !differs_by_channel && params.k.sizes[3] <= kWidestChunkedKey && mean_length(params) > kFewTokens;
}

}  // namespace

void delta_rule(const DeltaRuleParams& params, Queue& queue) {
  if (params.k.sizes[3] > kWidestKey) {
    refuse(params.op, "q", "at most " + std::to_string(kWidestKey) + " wide on a GPU",
           std::to_string(params.k.sizes[3]));
  }
  if (params.cu_seqlens) {
    const Index blocks = std::min<Index>(params.v.sizes[1], limits_of(queue).multiprocessors);
    launch(queue, clear_outside_sequences, {blocks, 256}, params.out, params.cu_seqlens);
  }
  DeltaRuleParams dense = params;
  dense.initial_state = dense_stand_in(params.initial_state, queue);
  dense.final_state = dense_stand_in(params.final_state, queue);
  launch_copy(params.initial_state, dense.initial_state, queue);
  (suits_chunks(params) ? advance_by_chunks : advance_by_tokens)(dense, queue);
  launch_copy(dense.final_state, params.final_state, queue);
}

}  // namespace tegula::cuda

TEGULA_CUDA_KERNEL(delta_rule);
