#include "linear_attention/delta_rule/cpu_chunk_gradients.h"

#include <algorithm>

#include "tile/rows.h"

namespace tegula::TEGULA_ISA {

using simd::F32;
using simd::kLanes;

ChunkGradients::ChunkGradients(Scratch& scratch, Chunk& chunk, const MatrixView& d_out)
    : chunk_(chunk),
      inputs_(chunk.inputs()),
      d_out_(d_out),
      weights_(Tile::zeros(scratch, 2 * kChunk, inputs_.values.cols)),
      updates_(Tile::zeros(scratch, kChunk, weights_.cols)),
      weight_columns_(Tile::zeros(scratch, weights_.cols, 2 * kChunk)),
      update_columns_(Tile::zeros(scratch, weights_.cols, kChunk)),
      product_columns_(Tile::uninitialised(scratch, inputs_.stacked.cols, 2 * kChunk)),
      d_scores_(Tile::uninitialised(scratch, 2 * kChunk, kChunk)),
      d_readers_(Tile::zeros(scratch, 2 * kChunk, inputs_.stacked.cols)),
      d_decayed_keys_(Tile::zeros(scratch, kChunk, d_readers_.cols)),
      d_gates_(Tile::zeros(scratch, kChunk, d_readers_.cols)),
      d_state_decay_(Tile::zeros(scratch, 1, d_readers_.cols).data) {}

void ChunkGradients::carry_back(Range tokens, const Tile& d_state) {
  find_d_updates(tokens, d_state);
  update(d_state);
}

void ChunkGradients::differentiate(Range tokens, const Tile& d_state, const Tile& state, const Tile& errors) {
  find_d_updates(tokens, d_state);
  find_updates(errors);
  multiply_by_states(d_state, state);
  update(d_state);
  for (Index col = 0; col < d_readers_.cols; col += kLanes) unweigh_channels(col);
}

void ChunkGradients::find_d_updates(Range tokens, const Tile& d_state) {
  const Tile d_out = weights_.row_range({inputs_.count, 2 * inputs_.count});
  if (d_out_.data != nullptr) {
    tile::load(d_out, d_out_.row_range(tokens));
  } else {
    std::fill(d_out[0], d_out[d_out.rows], 0.0f);
  }
  chunk_.fetch_next({d_out_});
  tile::mma(updates_, chunk_.decayed_keys(), d_state, {}, chunk_.ahead());

  constexpr Index kWide = 4;
  Index col = 0;
  for (; col + kWide * kLanes <= updates_.cols; col += kWide * kLanes) substitute_columns<kWide>(col);
  for (; col < updates_.cols; col += kLanes) substitute_columns<1>(col);
}

template <int Vectors>
void ChunkGradients::substitute_columns(Index col) const {
  const Index count = inputs_.count;
  const Tile scores = chunk_.scores();
  const Tile weights = weights_;
  for (Index token = count - 1; token >= 0; --token) {
    float* update_row = updates_[token] + col;
    const F32 own_score = simd::broadcast(scores[count + token][token]);
    std::array<F32, Vectors> by_keys;
    std::array<F32, Vectors> by_queries;
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      by_keys[vector] = simd::load(update_row + vector * kLanes);
      by_queries[vector] = own_score * simd::load(weights[count + token] + col + vector * kLanes);
    }
    // The dv that was found last is needed last.
    for (Index later = count - 1; later > token; --later) {
      const F32 key_score = simd::broadcast(scores[later][token]);
      const F32 query_score = simd::broadcast(scores[count + later][token]);
      TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
        const Index first = col + vector * kLanes;
        by_keys[vector] = simd::fma(key_score, simd::load(weights[later] + first), by_keys[vector]);
        by_queries[vector] = simd::fma(query_score, simd::load(weights[count + later] + first), by_queries[vector]);
      }
    }
    const float beta = inputs_.beta[token];
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      const F32 d_update = by_keys[vector] + by_queries[vector];
      simd::store(update_row + vector * kLanes, d_update);
      simd::store(weights[token] + col + vector * kLanes, d_update * beta);
    }
  }
}

void ChunkGradients::find_updates(const Tile& errors) {
  for (Index token = 0; token < inputs_.count; ++token) {
    d_beta[token] = dot_rows(updates_[token], errors[token], updates_.cols);
    scale_row(updates_[token], updates_.cols, errors[token], inputs_.beta[token]);
  }
}

// These sums run along the states' rows. Transposing the chunk's side of each is far cheaper than transposing a state.
void ChunkGradients::multiply_by_states(const Tile& d_state, const Tile& state) const {
  const Index count = inputs_.count;
  const Tile weights = weights_.row_range({0, 2 * count});
  const Tile update_columns = update_columns_.corner(state.cols, count);
  tile::load(weight_columns_, weights.transposed());
  tile::load(update_columns, updates_.row_range({0, count}).transposed());

  tile::mma(d_scores_, weights, update_columns);
  tile::mma(product_columns_, d_state, update_columns, {}, chunk_.ahead());
  tile::load(d_decayed_keys_, product_columns_.corner(state.rows, count).transposed());
  // This comes first since it reads the state in order, and so brings it in from the outer cache faster.
  for (Index row = 0; row < state.rows; ++row) d_state_decay_[row] = dot_rows(d_state[row], state[row], state.cols);
  tile::mma(product_columns_, state, weight_columns_.corner(state.cols, 2 * count), {}, chunk_.ahead());
  tile::load(d_readers_, product_columns_.corner(state.rows, 2 * count).transposed());
}

void ChunkGradients::update(const Tile& d_state) const {
  tile::mma(d_state, chunk_.decayed_readers().transposed(), weights_, tile::Update(chunk_.state_decay()),
            chunk_.ahead());
}

// The adjoint of Chunk::weigh_tokens, for one vector of channels. A gate's gradient is the sum over all that is written
// before it and read from it on. Summing just those terms avoids the usual difference of two running sums, which leaves
// only rounding errors of a strong gate's gradient.
void ChunkGradients::unweigh_channels(Index col) const {
  const Index count = inputs_.count;
  std::array<F32, kChunk> decays;
  std::array<F32, kChunk> keys;
  std::array<F32, kChunk> d_keys;  // as written to the state, through the tokens visited so far
  F32 to_end = simd::broadcast(1);
  for (Index token = count - 1; token >= 0; --token) {
    decays[token] = inputs_.decays(token, col);
    keys[token] = simd::load(inputs_.stacked[token] + col);
    d_keys[token] = simd::load(d_decayed_keys_[token] + col) * to_end;
    to_end *= decays[token];
  }
  F32 through_state = simd::load(d_state_decay_ + col) * to_end;

  for (Index token = count - 1; token >= 0; --token) {
    const float* d_key_scores = d_scores_[token];
    const float* d_query_scores = d_scores_[count + token];
    const F32 key = keys[token];
    const F32 query = simd::load(inputs_.stacked[count + token] + col);
    F32 d_key = simd::fma(simd::broadcast(d_query_scores[token]), query, d_keys[token]);
    F32 d_query = key * d_query_scores[token];
    F32 d_gate{};
    F32 between = decays[token];
    for (Index earlier = token - 1; earlier >= 0; --earlier) {
      const F32 by_key = simd::broadcast(d_key_scores[earlier]);
      const F32 by_query = simd::broadcast(d_query_scores[earlier]);
      const F32 decayed = keys[earlier] * between;
      d_key = simd::fma(-by_key, decayed, d_key);
      d_query = simd::fma(by_query, decayed, d_query);
      d_keys[earlier] = simd::fma(simd::fma(-by_key, key, by_query * query), between, d_keys[earlier]);
      d_gate = simd::fma(d_keys[earlier], keys[earlier], d_gate);
      between *= decays[earlier];
    }
    const F32 key_reading = simd::load(d_readers_[token] + col) * between;
    const F32 query_reading = simd::load(d_readers_[count + token] + col) * between;
    through_state += simd::fma(-key_reading, key, query_reading * query);
    simd::store(d_readers_[token] + col, d_key - key_reading);
    simd::store(d_readers_[count + token] + col, d_query + query_reading);
    simd::store(d_gates_[token] + col, d_gate + through_state);
  }
}

}  // namespace tegula::TEGULA_ISA
