#pragma once

// Unrolling a chunk from its incoming state S gives, with F(i) the decay of each channel since the chunk began and
// D(i, j) that from token j to token i:
//   error(i) = v(i) - S'(F(i) k(i)) - sum over j < i  of (k(i) . D(i, j) k(j)) u(j),   u(i) = beta(i) error(i)
//   out(i)   =        S'(F(i) q(i)) + sum over j <= i of (q(i) . D(i, j) k(j)) u(j)
//   next S   = F(last) S + sum over j of D(last, j) k(j) u(j)'
// Nearly all the work is two products with the state, which stays in the cache. Forward substitution finds u: it is
// stable on correlated keys, where series for the inverse are not. Decays are products of each token's own, never
// quotients or differences of summed gates, so none overflows, and a strong gate costs the later ones no accuracy.

#include "linear_attention/delta_rule/cpu_inputs.h"

namespace tegula::TEGULA_ISA {

// Where a tile has rows for keys and for queries, the keys' come first, and they carry the minus signs above.
class Chunk {
 public:
  // Unless the inputs are kept, the keys and queries are decayed where they lie, which spares the first-level cache.
  enum class Inputs : std::uint8_t { overwritten, kept };

  Chunk(Scratch& scratch, const Head& head, Inputs inputs = Inputs::overwritten);

  // Finds all that does not depend on the state, and queues the tokens that will be loaded next.
  void load(Range tokens, Range next);
  // Finds u and the results.
  void solve(const Tile& state);
  // Then gives the next state, which may take the place of this one.
  void advance(const Tile& state, const Tile& next);

  const ChunkInputs& inputs() const { return inputs_; }
  Tile decayed_readers() const { return decayed_readers_.row_range({0, inputs_.readers().rows}); }  // by F(i)
  Tile decayed_keys() const { return decayed_keys_.row_range({0, inputs_.count}); }                 // by D(last, j)
  const float* state_decay() const { return state_decay_; }                                         // F(last)
  // The weights of u(j) in the two sums. The rest of each row means nothing.
  const Tile& scores() const { return scores_; }
  // The outputs, or the errors if the head has no queries.
  Tile results() const { return readings_.row_range({inputs_.count, 2 * inputs_.count}); }

  // Queues the next tokens' rows of more matrices. One head's lie pages apart, where the hardware does not look ahead.
  void fetch_next(std::initializer_list<MatrixView> matrices);
  Prefetcher* ahead() { return &ahead_; }

 private:
  template <bool Queries>
  void weigh_tokens();
  template <bool Queries>
  void substitute();
  template <bool Queries, int Vectors>
  void substitute_columns(Index col);

  const Head& head_;
  ChunkInputs inputs_;
  Tile decayed_readers_;
  Tile decayed_keys_;
  float* state_decay_;
  Tile scores_;
  Tile readings_;  // of the state; then u and the results
  Range next_;
  Prefetcher ahead_;
};

// Chunk number `index` of these tokens. It is empty if there is no such chunk.
constexpr Range chunk_of(Range tokens, Index index) {
  const auto start = [&](Index chunk) { return std::clamp(tokens.begin + chunk * kChunk, tokens.begin, tokens.end); };
  return {start(index), start(index + 1)};
}

}  // namespace tegula::TEGULA_ISA
