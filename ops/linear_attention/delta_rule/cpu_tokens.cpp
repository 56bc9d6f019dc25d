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
  const float* query;
  const float* value;
  const float* row_decay;
  const float* col_decay;  // may be null
  const float* col_beta;   // may be null
  float beta;
  float overlap;  // k . q
  float* out;
};

template <int Vectors>
void step_columns(const Token token, const Tile previous, const Tile state, Index col) {
  std::array<F32, Vectors> update{};
  std::array<F32, Vectors> read{};
  for (Index row = 0; row < state.rows; ++row) {
    const F32 key = simd::broadcast(token.key[row] * token.row_decay[row]);
    const F32 query = simd::broadcast(token.query[row] * token.row_decay[row]);
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      const F32 old = simd::load(previous[row] + col + vector * kLanes);
      update[vector] = simd::fma(key, old, update[vector]);
      read[vector] = simd::fma(query, old, read[vector]);
    }
  }

  std::array<F32, Vectors> keep;
  TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
    const Index first = col + vector * kLanes;
    keep[vector] = token.col_decay != nullptr ? simd::load(token.col_decay + first) : simd::broadcast(1);
    const F32 beta = token.col_beta != nullptr ? simd::load(token.col_beta + first) : simd::broadcast(token.beta);
    update[vector] = (simd::load(token.value + first) - update[vector] * keep[vector]) * beta;
    simd::store(token.out + first, simd::fma(read[vector], keep[vector], update[vector] * token.overlap));
  }

  // Backwards, since the last rows are still in the first-level cache.
  for (Index row = state.rows - 1; row >= 0; --row) {
    const F32 key = simd::broadcast(token.key[row]);
    const F32 decay = simd::broadcast(token.row_decay[row]);
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      const F32 old = simd::load(previous[row] + col + vector * kLanes);
      simd::store(state[row] + col + vector * kLanes, simd::fma(key, update[vector], old * (keep[vector] * decay)));
    }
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
  float* row_decay = Tile::uninitialised(scratch, 1, key_dim).data;

  for (Index first = tokens.begin; first < tokens.end; first += kChunk) {
    const Range chunk{first, std::min(tokens.end, first + kChunk)};
    inputs.load(chunk);
    for (Index index = 0; index < chunk.size(); ++index) {
      if (inputs.key_decay.rows > 0) {
        scale_row(row_decay, key_dim, inputs.key_decay[index], inputs.decay[index]);
      } else {
        std::fill_n(row_decay, key_dim, inputs.decay[index]);
      }
      const float* key = inputs.keys()[index];
      const float* query = inputs.queries()[index];
      const Token token{.key = key,
                        .query = query,
                        .value = inputs.values[index],
                        .row_decay = row_decay,
                        .col_decay = inputs.value_decay.rows > 0 ? inputs.value_decay[index] : nullptr,
                        .col_beta = inputs.value_beta.rows > 0 ? inputs.value_beta[index] : nullptr,
                        .beta = inputs.beta[index],
                        .overlap = dot_rows(key, query, key_dim),
                        .out = out[index]};
      step(token, first + index == tokens.begin ? start : state, state);
    }
    if (head.wants_out) tile::store(head.out.row_range(chunk), out);
  }
}

}  // namespace tegula::TEGULA_ISA
