// Each token reads the state twice, the second time from the cache, and writes it once. The output needs no third pass:
//   S'q = (decayed S)'q + (k . q) u

#include <algorithm>

#include "linear_attention/delta_rule/cpu_advance.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

struct Token {
  const float* key;
  const float* decayed_key;
  const float* decayed_query;
  const float* row_decay;
  const float* value;
  const float* col_beta;  // may be null
  float beta;
  float overlap;  // k . q
  float* out;
};

template <int Vectors>
void step_columns(const Token token, const Tile previous, const Tile state, Index col) {
  std::array<F32, Vectors> update{};
  std::array<F32, Vectors> read{};
  for (Index row = 0; row < state.rows; ++row) {
    const F32 key = simd::broadcast(token.decayed_key[row]);
    const F32 query = simd::broadcast(token.decayed_query[row]);
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      const F32 old = simd::load(previous[row] + col + vector * kLanes);
      update[vector] = simd::fma(key, old, update[vector]);
      read[vector] = simd::fma(query, old, read[vector]);
    }
  }

  TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
    const Index first = col + vector * kLanes;
    const F32 beta = token.col_beta != nullptr ? simd::load(token.col_beta + first) : simd::broadcast(token.beta);
    update[vector] = (simd::load(token.value + first) - update[vector]) * beta;
    simd::store(token.out + first, simd::fma(simd::broadcast(token.overlap), update[vector], read[vector]));
  }

  for (Index row = 0; row < state.rows; ++row) {
    const F32 key = simd::broadcast(token.key[row]);
    const F32 decay = simd::broadcast(token.row_decay[row]);
    // All loads come first: two states often lie at nearly the same place in their pages, and a load would then wait
    // for the unrelated store before it.
    std::array<F32, Vectors> next;
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      next[vector] = simd::fma(key, update[vector], simd::load(previous[row] + col + vector * kLanes) * decay);
    }
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector)
        simd::store(state[row] + col + vector * kLanes, next[vector]);
  }
}

void step(const Token& token, const Tile& previous, const Tile& state) {
  constexpr Index kWide = simd::kRegisters / 4;
  Index col = 0;
  for (; col + kWide * kLanes <= state.cols; col += kWide * kLanes) step_columns<kWide>(token, previous, state, col);
  for (; col + 2 * Index{kLanes} <= state.cols; col += 2 * Index{kLanes}) step_columns<2>(token, previous, state, col);
  for (; col < state.cols; col += kLanes) step_columns<1>(token, previous, state, col);
}

}  // namespace

void advance_by_tokens(const Head& head, Range tokens, const Tile& start, const Tile& state) {
  const Index key_dim = state.rows;
  Scratch scratch;
  ChunkInputs inputs(scratch, head, std::min(kChunk, tokens.size()));
  const Tile out = Tile::uninitialised(scratch, inputs.values.rows, state.cols);
  const Tile decayed = Tile::uninitialised(scratch, 3, key_dim);
  float* row_decay = decayed[2];
  const auto times = [](F32 a, F32 b) { return a * b; };

  for (Index first = tokens.begin; first < tokens.end; first += kChunk) {
    const Range chunk{first, std::min(tokens.end, first + kChunk)};
    inputs.load(chunk);
    for (Index index = 0; index < chunk.size(); ++index) {
      for (Index col = 0; col < key_dim; col += kLanes) simd::store(row_decay + col, inputs.decays(index, col));
      const float* key = inputs.keys()[index];
      const float* query = inputs.queries()[index];
      map_row(decayed[0], key_dim, times, key, row_decay);
      map_row(decayed[1], key_dim, times, query, row_decay);

      Tile previous = first + index == tokens.begin ? start : state;
      if (inputs.value_decay.rows > 0) {
        for (Index row = 0; row < key_dim; ++row)
          map_row(state[row], state.cols, times, previous[row], inputs.value_decay[index]);
        previous = state;
      }
      const Token token{.key = key,
                        .decayed_key = decayed[0],
                        .decayed_query = decayed[1],
                        .row_decay = row_decay,
                        .value = inputs.values[index],
                        .col_beta = inputs.value_beta.rows > 0 ? inputs.value_beta[index] : nullptr,
                        .beta = inputs.beta[index],
                        .overlap = dot_rows(key, query, key_dim),
                        .out = out[index]};
      step(token, previous, state);
    }
    if (head.has_queries) tile::store(head.out.row_range(chunk), out);
  }
}

}  // namespace tegula::TEGULA_ISA
