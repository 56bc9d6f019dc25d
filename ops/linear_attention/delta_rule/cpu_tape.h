#pragma once

#include "linear_attention/delta_rule/cpu_chunk.h"

namespace tegula::TEGULA_ISA {

// A row of states [K, V].
class States {
 public:
  States(Scratch& scratch, Index count, Index key_dim, Index value_dim)
      : key_dim_(key_dim), stack_(Tile::uninitialised(scratch, count * key_dim, value_dim)) {}

  Tile operator[](Index index) const { return stack_.row_range({index * key_dim_, (index + 1) * key_dim_}); }

 private:
  Index key_dim_;
  Tile stack_;
};

// Runs one head forwards, and then gives the incoming state and the errors of each chunk, last chunk first.
//
// Keeping every chunk's state would be slower, as well as larger, than keeping one for each span of a few chunks and
// what each chunk adds to it. One product then brings the next state back, while the span's stay in the cache.
class Tape {
 public:
  // The head must have no queries. A first_state with null data is zero.
  Tape(Scratch& scratch, const Head& head, Range tokens, const MatrixView& first_state);

  Index chunks() const { return chunks_; }
  // Valid until a chunk of another span is asked for.
  Tile state_before(Index chunk);
  Tile errors(Index chunk) const { return errors_.row_range({chunk * kChunk, (chunk + 1) * kChunk}); }

 private:
  void record(const Head& head, Range tokens, const Tile& first_state) const;
  Tile in_span(Index chunk) const;

  Index chunks_;
  Index span_;
  Index replayed_span_ = -1;
  States span_starts_;
  States within_span_;
  Tile errors_;
  Tile writers_;  // the keys, decayed to their chunk's end and scaled by beta
  Tile state_decays_;
};

}  // namespace tegula::TEGULA_ISA
