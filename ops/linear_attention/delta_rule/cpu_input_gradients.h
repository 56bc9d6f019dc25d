#pragma once

#include "linear_attention/delta_rule/cpu_chunk_gradients.h"

namespace tegula::TEGULA_ISA {

// Where one head adds what it cannot store on its own.
struct GradientSums {
  // Over the value heads that share a key head: dk then dq, chunk after chunk from `first_token` on. It has no rows if
  // there is just one such head.
  Tile readers;
  Index first_token = 0;
  // Two rows, as wide as the gate's bias: the gradients of a_log and dt_bias, still to be summed along them if need be.
  Tile gate;
};

// The adjoint of ChunkInputs: takes a chunk's gradients back through the options, and stores those that are wanted.
class InputGradients {
 public:
  InputGradients(const DeltaRuleBackwardParams& params, const Head& head, const GradientSums& sums);

  // Overwrites `gradients`.
  void store(Range tokens, const ChunkInputs& inputs, ChunkGradients& gradients) const;
  void fetch_next(Chunk& chunk) const { chunk.fetch_next({d_q_, d_k_, d_v_, d_g_, d_gk_, d_beta_}); }

 private:
  void store_readers(Range tokens, const ChunkInputs& inputs, const Tile& d_readers) const;
  void store_gates(Range tokens, const ChunkInputs& inputs, const Tile& d_gates) const;
  void store_beta(Range tokens, const ChunkInputs& inputs, PerToken& d_beta) const;

  const DeltaRuleParams& rule_;
  GradientSums sums_;
  bool is_first_of_group_;
  bool is_last_of_group_;
  MatrixView d_q_, d_k_, d_v_, d_g_, d_gk_, d_beta_;
};

}  // namespace tegula::TEGULA_ISA
