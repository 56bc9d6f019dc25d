#pragma once

#include <array>
#include <optional>

#include "linear_attention/delta_rule/cpu_gate.h"
#include "linear_attention/delta_rule/kernel.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

// A longer chunk passes over the state less often, but adds work within it: already 15% for heads of 128.
inline constexpr Index kChunk = 16;

// A number for each token of a chunk.
struct PerToken : std::array<float, kChunk> {
  Tile row(Index count) { return {data(), 1, count, kChunk}; }
};

// One value head of one batch entry, and some columns of its state. Rows are tokens; absent arguments have null data.
struct Head {
  // Columns past V stand for values of zero. Without `has_queries`, q and the output are left alone.
  Head(const DeltaRuleParams& params, Index batch, Index head, Range cols, bool has_queries);

  // This head's part of a tensor that is shaped like q, like g, and like v.
  MatrixView key_part(const TensorView& tensor) const;
  MatrixView gate_part(const TensorView& tensor) const;
  MatrixView value_part(const TensorView& tensor) const;

  const DeltaRuleParams& params;
  Index batch;
  Index index;
  Range cols;
  bool has_queries;
  MatrixView q, k, v, g, gk, gv, beta, out;
};

// exp(g + gk), for each token and row of the state. Where all rows have the same, one vector stands for them.
struct Decays {
  Tile rows;
  Index col_mask = 0;

  TEGULA_INLINE simd::F32 operator()(Index token, Index col) const {
    return simd::load(rows[token] + (col & col_mask));
  }
};

// Up to kChunk tokens of a head in fp32, with the options applied: normalisation, scale, sigmoid and gate.
class ChunkInputs {
 public:
  ChunkInputs(Scratch& scratch, const Head& head, Index most_tokens);

  void load(Range tokens);

  Tile keys() const { return stacked.row_range({0, count}); }
  Tile queries() const { return stacked.row_range({count, 2 * count}); }
  // The keys, then the queries if there are any: what the state is multiplied by.
  Tile readers() const { return stacked.row_range({0, head_.has_queries ? 2 * count : count}); }
  // g as it was given: a row for each token, or one row of all tokens if g has no channels. gate_bias fits each row.
  Tile raw_gates() const;

  Index count = 0;
  Tile stacked;
  Tile values;
  Decays decays;
  PerToken beta{};
  // These have no rows unless their argument has a value for each channel.
  Tile value_decay;
  Tile value_beta;

  // What the options did, for the backward pass.
  std::array<float, 2 * kChunk> reader_factors{};
  PerToken raw_beta{};
  std::optional<GateActivation> activation;
  Tile gate_bias;

 private:
  void load_readers(Range tokens);
  void load_gates(Range tokens);
  void load_beta(Range tokens);

  const Head& head_;
  Tile gates_;
  Tile key_gates_;
};

}  // namespace tegula::TEGULA_ISA
