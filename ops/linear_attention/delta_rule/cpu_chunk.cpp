#include "linear_attention/delta_rule/cpu_chunk.h"

#include <algorithm>

#include "linear_attention/delta_rule/cpu_advance.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

// Scores that are still to be summed over their lanes.
struct UnsummedScores {
  std::array<std::array<F32, kLanes>, kChunk / kLanes> groups{};

  F32& operator[](Index token) { return groups[token / kLanes][token % kLanes]; }

  void sum_into(float* scores, Index count) const {
    for (Index col = 0; col < count; col += kLanes) simd::store(scores + col, simd::sums(groups[col / kLanes]));
  }
};

}  // namespace

Chunk::Chunk(Scratch& scratch, const Head& head, Inputs inputs)
    : head_(head),
      inputs_(scratch, head, kChunk),
      decayed_readers_(inputs == Inputs::kept ? Tile::uninitialised(scratch, 2 * kChunk, head.k.cols)
                                              : inputs_.stacked),
      decayed_keys_(Tile::zeros(scratch, kChunk, head.k.cols)),
      state_decay_(Tile::uninitialised(scratch, 1, head.k.cols).data),
      scores_(Tile::uninitialised(scratch, 2 * kChunk, kChunk)),
      readings_(Tile::uninitialised(scratch, 2 * kChunk, head.cols.size())) {}

void Chunk::load(Range tokens, Range next) {
  inputs_.load(tokens);
  next_ = next;
  ahead_.clear();
  fetch_next({head_.k, head_.v, head_.g, head_.gk, head_.beta});
  if (head_.has_queries) fetch_next({head_.q, head_.out});
  head_.has_queries ? weigh_tokens<true>() : weigh_tokens<false>();
}

void Chunk::fetch_next(std::initializer_list<MatrixView> matrices) {
  for (const MatrixView& matrix : matrices) {
    if (matrix.data == nullptr) continue;
    // Touching each row's page at once lets the walks of the page table overlap.
    for (Index row = next_.begin; row < next_.end; ++row) simd::prefetch(matrix.at(row, 0));
    if (matrix.cols > 1) ahead_.add(matrix.row_range(next_));
  }
}

// Each token decays the keys before it, meets them, and joins them.
template <bool Queries>
void Chunk::weigh_tokens() {
  // Sharing each load of the token among this many keys leaves the loop waiting for arithmetic alone.
  constexpr Index kKeysAtOnce = 4;
  const Index count = inputs_.count;
  const Index width = decayed_keys_.cols;
  const Decays decays = inputs_.decays;
  const Tile earlier = decayed_keys_;
  float* since_start = state_decay_;
  map_row(since_start, width, [] { return simd::broadcast(1); });

  UnsummedScores key_scores;
  UnsummedScores query_scores;
  for (Index token = 0; token < count; ++token) {
    const float* key = inputs_.stacked[token];
    const float* query = inputs_.stacked[count + token];
    for (Index first = 0; first < token; first += kKeysAtOnce) {
      std::array<F32, kKeysAtOnce> by_key{};
      std::array<F32, kKeysAtOnce> by_query{};
      for (Index col = 0; col < width; col += kLanes) {
        const F32 a = decays(token, col);
        const F32 k = simd::load(key + col);
        const F32 q = Queries ? simd::load(query + col) : F32{};
        TEGULA_UNROLL for (Index row = 0; row < kKeysAtOnce; ++row) {
          const F32 decayed = simd::load(earlier[first + row] + col) * a;
          simd::store(earlier[first + row] + col, decayed);
          by_key[row] = simd::fma(k, decayed, by_key[row]);
          if constexpr (Queries) by_query[row] = simd::fma(q, decayed, by_query[row]);
        }
      }
      TEGULA_UNROLL for (Index row = 0; row < kKeysAtOnce; ++row) {
        key_scores[first + row] = -by_key[row];
        if constexpr (Queries) query_scores[first + row] = by_query[row];
      }
    }

    float* decayed_key = decayed_readers_[token];
    float* decayed_query = decayed_readers_[count + token];
    F32 own_score{};
    for (Index col = 0; col < width; col += kLanes) {
      const F32 since = simd::load(since_start + col) * decays(token, col);
      const F32 k = simd::load(key + col);
      simd::store(since_start + col, since);
      simd::store(earlier[token] + col, k);
      simd::store(decayed_key + col, -k * since);
      if constexpr (Queries) {
        const F32 q = simd::load(query + col);
        simd::store(decayed_query + col, q * since);
        own_score = simd::fma(q, k, own_score);
      }
    }
    key_scores.sum_into(scores_[token], token);
    if constexpr (Queries) {
      query_scores[token] = own_score;
      query_scores.sum_into(scores_[count + token], token + 1);
    }
  }
}

void Chunk::solve(const Tile& state) {
  tile::mma(readings_, decayed_readers(), state, {}, &ahead_);
  head_.has_queries ? substitute<true>() : substitute<false>();
}

void Chunk::advance(const Tile& state, const Tile& next) {
  tile::mma(next, decayed_keys().transposed(), readings_, tile::Update(state_decay_, state.data), &ahead_);
}

template <bool Queries>
void Chunk::substitute() {
  constexpr Index kWide = 4;
  Index col = 0;
  for (; col + kWide * kLanes <= readings_.cols; col += kWide * kLanes) substitute_columns<Queries, kWide>(col);
  for (; col < readings_.cols; col += kLanes) substitute_columns<Queries, 1>(col);
}

// In place: the keys' readings become u, and the queries' the results.
template <bool Queries, int Vectors>
void Chunk::substitute_columns(Index col) {
  const Index count = inputs_.count;
  const Tile readings = readings_;
  for (Index token = 0; token < count; ++token) {
    const float* value_row = inputs_.values[token] + col;
    float* update_row = readings[token] + col;
    float* out_row = readings[count + token] + col;
    const float* key_scores = scores_[token];
    const float* query_scores = scores_[count + token];

    std::array<F32, Vectors> error;
    std::array<F32, Vectors> out{};
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      error[vector] = simd::load(value_row + vector * kLanes) + simd::load(update_row + vector * kLanes);
      if constexpr (Queries) out[vector] = simd::load(out_row + vector * kLanes);
    }
    for (Index earlier = 0; earlier < token; ++earlier) {
      TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
        const F32 u = simd::load(readings[earlier] + col + vector * kLanes);
        error[vector] = simd::fma(simd::broadcast(key_scores[earlier]), u, error[vector]);
        if constexpr (Queries) out[vector] = simd::fma(simd::broadcast(query_scores[earlier]), u, out[vector]);
      }
    }
    const float beta = inputs_.beta[token];
    const F32 own_score = simd::broadcast(Queries ? query_scores[token] : 0);
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      const F32 u = error[vector] * beta;
      simd::store(update_row + vector * kLanes, u);
      simd::store(out_row + vector * kLanes, Queries ? simd::fma(own_score, u, out[vector]) : error[vector]);
    }
  }
}

void advance_by_chunks(const Head& head, Range tokens, const Tile& state) {
  Scratch scratch;
  Chunk chunk(scratch, head);
  for (Index index = 0; index < ceil_div(tokens.size(), kChunk); ++index) {
    chunk.load(chunk_of(tokens, index), chunk_of(tokens, index + 1));
    chunk.solve(state);
    chunk.advance(state, state);
    if (head.has_queries) tile::store(head.out.row_range(chunk_of(tokens, index)), chunk.results());
  }
}

}  // namespace tegula::TEGULA_ISA
