// Each token reads the state twice and writes it once. The output needs no third pass:
//   S'q = (decayed S)'q + (k . q) u

#include <algorithm>

#include "linear_attention/delta_rule/cpu_advance.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {

void advance_by_tokens(const Head& head, Range tokens, const Tile& start, const Tile& state) {
  using simd::F32;
  const Index key_dim = state.rows;
  const Index width = state.cols;
  const auto times = [](F32 a, F32 b) { return a * b; };

  Scratch scratch;
  ChunkInputs inputs(scratch, head, std::min(kChunk, tokens.size()));
  const Tile out = Tile::uninitialised(scratch, inputs.values.rows, width);
  const Tile readers = Tile::uninitialised(scratch, head.wants_out ? 2 : 1, key_dim);
  const Tile readings = Tile::uninitialised(scratch, readers.rows, width);
  float* row_decay = Tile::uninitialised(scratch, 1, key_dim).data;
  float* update = Tile::uninitialised(scratch, 1, width).data;

  Tile previous = start;
  for (Index first = tokens.begin; first < tokens.end; first += kChunk) {
    const Range chunk{first, std::min(tokens.end, first + kChunk)};
    inputs.load(chunk);
    for (Index token = 0; token < chunk.size(); ++token, previous = state) {
      const float* key = inputs.keys()[token];
      const float* query = inputs.queries()[token];
      const float* col_decay = inputs.value_decay.rows > 0 ? inputs.value_decay[token] : nullptr;
      if (inputs.key_decay.rows > 0) {
        scale_row(row_decay, key_dim, inputs.key_decay[token], inputs.decay[token]);
      } else {
        std::fill_n(row_decay, round_up(key_dim, simd::kLanes), inputs.decay[token]);
      }

      for (Index row = 0; row < readers.rows; ++row)
        map_row(readers[row], key_dim, times, row == 0 ? key : query, row_decay);
      tile::mma(readings, readers, previous);
      for (Index row = 0; row < readings.rows && col_decay != nullptr; ++row) {
        map_row(readings[row], width, times, readings[row], col_decay);
      }

      const auto error = [beta = inputs.beta[token]](F32 value, F32 predicted) { return (value - predicted) * beta; };
      map_row(update, width, error, inputs.values[token], readings[0]);
      if (inputs.value_beta.rows > 0) map_row(update, width, times, update, inputs.value_beta[token]);
      if (head.wants_out) {
        const F32 overlap = simd::broadcast(dot_rows(key, query, key_dim));
        map_row(
            out[token], width, [overlap](F32 u, F32 read) { return simd::fma(overlap, u, read); }, update, readings[1]);
      }

      for (Index row = 0; row < key_dim; ++row) {
        const auto updated = [keep = simd::broadcast(row_decay[row]), k = key[row]](F32 old, F32 u) {
          return simd::fma(old, keep, u * k);
        };
        if (col_decay == nullptr) {
          map_row(state[row], width, updated, previous[row], update);
        } else {
          const auto decayed = [&](F32 old, F32 decay, F32 u) { return updated(old * decay, u); };
          map_row(state[row], width, decayed, previous[row], col_decay, update);
        }
      }
    }
    if (head.wants_out) tile::store(head.out.row_range(chunk), out);
  }
}

}  // namespace tegula::TEGULA_ISA
