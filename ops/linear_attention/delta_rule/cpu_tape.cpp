#include "linear_attention/delta_rule/cpu_tape.h"

#include <algorithm>

#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

Index chunks_in_a_span(const Head& head) {
  constexpr Index kFloatsInCache = 128 << 10;
  return std::clamp<Index>(kFloatsInCache / std::max<Index>(head.k.cols * head.cols.size(), 1), 4, 16);
}

}  // namespace

Tape::Tape(Scratch& scratch, const Head& head, Range tokens, const MatrixView& first_state)
    : chunks_(ceil_div(tokens.size(), kChunk)),
      span_(chunks_in_a_span(head)),
      span_starts_(scratch, ceil_div(chunks_, span_) + 1, head.k.cols, head.cols.size()),
      within_span_(scratch, std::min(span_ - 1, chunks_), head.k.cols, head.cols.size()),
      errors_(Tile::uninitialised(scratch, chunks_ * kChunk, head.cols.size())),
      writers_(Tile::uninitialised(scratch, chunks_ * kChunk, head.k.cols)),
      state_decays_(Tile::uninitialised(scratch, chunks_, head.k.cols)) {
  const Tile state = span_starts_[0];
  std::fill(state[0], state[state.rows], 0.0f);
  if (first_state.data != nullptr) tile::load(state, first_state);
  record(head, tokens, state);
}

// The state advances in the place where the next span will want it.
void Tape::record(const Head& head, Range tokens, const Tile& first_state) const {
  Scratch scratch;
  Chunk chunk(scratch, head);
  Tile state = first_state;
  for (Index index = 0; index < chunks_; ++index) {
    const Tile next = span_starts_[index / span_ + 1];
    chunk.load(chunk_of(tokens, index), chunk_of(tokens, index + 1));
    chunk.solve(state);
    if (index + 1 < chunks_) chunk.advance(state, next);
    state = next;

    for (Index token = 0; token < chunk.inputs().count; ++token) {
      const Index row = index * kChunk + token;
      scale_row(errors_[row], errors_.cols, chunk.results()[token], 1);
      scale_row(writers_[row], writers_.cols, chunk.decayed_keys()[token], chunk.inputs().beta[token]);
    }
    scale_row(state_decays_[index], state_decays_.cols, chunk.state_decay(), 1);
  }
}

Tile Tape::in_span(Index chunk) const {
  return chunk % span_ == 0 ? span_starts_[chunk / span_] : within_span_[chunk % span_ - 1];
}

Tile Tape::state_before(Index chunk) {
  if (chunk / span_ != replayed_span_) {
    replayed_span_ = chunk / span_;
    for (Index index = replayed_span_ * span_; index < chunk; ++index) {
      const MatrixView writers = writers_.row_range({index * kChunk, (index + 1) * kChunk}).transposed();
      tile::mma(in_span(index + 1), writers, errors(index), tile::Update(state_decays_[index], in_span(index).data));
    }
  }
  return in_span(chunk);
}

}  // namespace tegula::TEGULA_ISA
