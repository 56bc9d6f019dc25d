#pragma once

#include <array>

#include "linear_attention/delta_rule/kernel.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

// A longer chunk passes over the state less often, but adds work within it: already 15% for heads of 128.
inline constexpr Index kChunk = 16;

// One value head of one batch entry, and some columns of its state. Rows are tokens; absent arguments have null data.
struct Head {
  // Columns past V stand for values of zero. Without `wants_out`, q and the output are left alone.
  Head(const DeltaRuleParams& params, Index batch, Index head, Range cols, bool wants_out);

  const DeltaRuleParams& params;
  Index index;
  Index width;
  bool wants_out;
  MatrixView q, k, v, g, gk, gv, beta, out;
};

// Up to kChunk tokens of a head in fp32, with the options applied: normalisation, scale, sigmoid and gate.
class ChunkInputs {
 public:
  ChunkInputs(Scratch& scratch, const Head& head, Index most_tokens);

  void load(Range tokens);
  // Asks the memory system for a token of a later chunk.
  void prefetch(Index token) const;

  Tile keys() const { return stacked.row_range({0, count}); }
  Tile queries() const { return stacked.row_range({count, 2 * count}); }
  // The keys, then the queries if the output is wanted: what the state is multiplied by.
  Tile readers() const { return stacked.row_range({0, head_.wants_out ? 2 * count : count}); }

  Index count = 0;
  Tile stacked;
  Tile values;
  std::array<float, kChunk> decay{};  // exp(g)
  std::array<float, kChunk> beta{};
  // These have no rows unless their argument has a value for each channel.
  Tile key_decay;
  Tile value_decay;
  Tile value_beta;

 private:
  void load_gates(Range tokens);
  void load_beta(Range tokens);

  const Head& head_;
  float gate_rate_ = 0;
  float gate_bias_ = 0;
};

}  // namespace tegula::TEGULA_ISA
