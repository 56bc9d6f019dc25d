#pragma once

// What the two CUDA kernels share: a block's part of the work, and the meaning of the gates.

#include <algorithm>

#include "cuda/launch.cuh"
#include "cuda/math.cuh"
#include "cuda/sequences.cuh"
#include "linear_attention/delta_rule/kernel.h"

namespace tegula::cuda {

inline constexpr int kWidestChunkedKey = 256;
inline constexpr int kWidestKey = 512;

// The kernels move states four at a time, along either axis.
enum class DenseAxis : std::uint8_t { none, rows, columns };

inline DenseAxis dense_axis(const TensorView& state) {
  if (!state || state.dtype != DType::f32) return DenseAxis::none;
  if (is_vectorisable(state, 3, 4)) return DenseAxis::columns;
  return is_vectorisable(state, 2, 4) ? DenseAxis::rows : DenseAxis::none;
}

// For both, each state has a dense axis, and may have more columns than v. The first takes every option, and the second
// one gate and one beta for each head.
void advance_by_tokens(const DeltaRuleParams& params, Queue& queue);
void advance_by_chunks(const DeltaRuleParams& params, Queue& queue);

// Columns of one state, through one sequence. They never meet the other columns.
struct Task {
  Index sequence;
  Index head;
  Index key_head;
  Index first_column;
  Span span;
};

// Rounded up.
inline Index mean_length(const DeltaRuleParams& params) {
  return ceil_div(params.v.sizes[1], std::max<Index>(count_sequences(params.cu_seqlens, 1), 1));
}

inline Index count_tasks(const DeltaRuleParams& params, Index columns) {
  return count_sequences(params.cu_seqlens, params.v.sizes[0]) * params.v.sizes[2] *
         ceil_div(params.v.sizes[3], columns);
}

// Neighbouring blocks share keys and queries. There are under 2^31 blocks, so the divisions can be narrow.
TEGULA_DEVICE Task task_of_block(const DeltaRuleParams& params, int columns) {
  const auto parts = static_cast<unsigned>(ceil_div(params.v.sizes[3], columns));
  const auto heads = static_cast<unsigned>(params.v.sizes[2]);
  const unsigned sequence = blockIdx.x / parts / heads;
  const unsigned head = blockIdx.x / parts % heads;
  return {sequence, head, head / (heads / static_cast<unsigned>(params.k.sizes[2])),
          Index{blockIdx.x % parts} * columns, span_of(params.cu_seqlens, sequence, params.v.sizes[1])};
}

// What turns g into the logarithm of a decay, for one head.
class GateActivation {
 public:
  TEGULA_DEVICE GateActivation(const DeltaRuleParams& params, Index head)
      : params_(params), rate_(params.a_log ? expf(load(params.a_log, offset_of(params.a_log, head))) : 1) {}

  TEGULA_DEVICE float operator()(float g, Index bias_index) const {
    if (!params_.activates_gate()) return g;
    const float x = params_.dt_bias ? g + load(params_.dt_bias, offset_of(params_.dt_bias, bias_index)) : g;
    return params_.gate_bound == 0 ? softplus(x) * -rate_ : sigmoid(x * rate_) * params_.gate_bound;
  }

 private:
  const DeltaRuleParams& params_;
  float rate_;
};

TEGULA_DEVICE float step_size(const DeltaRuleParams& params, float beta) {
  if (!params.beta) return 1;
  return params.beta_sigmoid_scale == 0 ? beta : sigmoid(beta) * params.beta_sigmoid_scale;
}

// What a key or query is multiplied by, given its sum of squares.
TEGULA_DEVICE float normaliser(const DeltaRuleParams& params, float squares) {
  return params.normalise ? rsqrtf(squares + 1e-6f) : 1;
}

}  // namespace tegula::cuda
