#pragma once

// The adjoint of cpu_chunk.h's formulas. With dS the gradient of the next state, from the last token to the first:
//   du(j) = dS'(D(last, j) k(j)) + the later tokens' dv and d out, weighted by their scores for j
//   dv(j) = beta(j) du(j),   d beta(j) = du(j) . error(j)
// Then [dv; d out] times S, and u times dS, are the gradients of the decayed readers and keys. In all that is six
// products with a state, to the forward pass's three.

#include "linear_attention/delta_rule/cpu_chunk.h"

namespace tegula::TEGULA_ISA {

// Gradients with respect to the values that ChunkInputs holds, for one chunk after another.
class ChunkGradients {
 public:
  // d_out is the head's part, with null data for zeros. The chunk must have queries.
  ChunkGradients(Scratch& scratch, Chunk& chunk, const MatrixView& d_out);

  // Each takes d_state from the end of the loaded chunk to its start. The first finds only d_values on the way. The
  // second finds everything, from the chunk's incoming state and its errors; the chunk must keep its inputs.
  void carry_back(Range tokens, const Tile& d_state);
  void differentiate(Range tokens, const Tile& d_state, const Tile& state, const Tile& errors);

  Tile d_values() const { return weights_.row_range({0, inputs_.count}); }
  Tile d_readers() const { return d_readers_.row_range({0, 2 * inputs_.count}); }  // keys, then queries
  Tile d_gates() const { return d_gates_.row_range({0, inputs_.count}); }          // by the logarithms of the decays
  PerToken d_beta{};

 private:
  void find_d_updates(Range tokens, const Tile& d_state);
  template <int Vectors>
  void substitute_columns(Index col) const;
  void find_updates(const Tile& errors);
  void multiply_by_states(const Tile& d_state, const Tile& state) const;
  void unweigh_channels(Index col) const;
  void update(const Tile& d_state) const;

  Chunk& chunk_;
  const ChunkInputs& inputs_;
  MatrixView d_out_;
  Tile weights_;  // [dv; d out]
  Tile updates_;  // du, then u
  Tile weight_columns_;
  Tile update_columns_;
  Tile product_columns_;
  Tile d_scores_;
  Tile d_readers_;
  Tile d_decayed_keys_;
  Tile d_gates_;
  float* d_state_decay_;
};

}  // namespace tegula::TEGULA_ISA
