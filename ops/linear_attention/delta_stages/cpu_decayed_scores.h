#pragma once

// P(i, j) = mask(i, j) sum over the channels of r(i) k(j) exp(G(i) - G(j)), where the readers r are keys or queries.

#include <array>

#include "linear_attention/delta_stages/cpu_gates.h"
#include "simd/vector.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

// What the chunks of a call share.
struct Mask {
  // Takes the corner of `mask` that chunks reach. An absent one has ones below the diagonal.
  Mask(Scratch& scratch, const TensorView& mask, Index most_tokens, float largest_exponent_ahead);

  Tile weights;
  Index* widths;  // of each row, without the zeros at its end
  bool looks_ahead = false;
  float largest_exponent_ahead;  // for j > i
};

// Yields the rows of one head chunk's P from the top, a block at a time.
class DecayedScores {
 public:
  static constexpr Index kBlock = 16;

  DecayedScores(Scratch& scratch, const Mask& mask, const GateSums& gates, Index key_width);

  // The gates must be loaded.
  void start(const MatrixView& keys);
  // `readers` has kBlock rows unless the chunk ends. The result leaves out columns of zeros at the right, and lasts
  // until the next call.
  Tile next(const Tile& readers);

 private:
  // A vector's worth of channels for the tokens of a group. Fixed strides spare the inner loop a pointer for each row.
  struct Strip {
    using Square = std::array<std::array<float, simd::kLanes>, simd::kLanes>;

    Square readers;
    Square steps;  // exp(G(i) - G(i - 1))
  };

  void decay_from_pivot(const Tile& readers, Index first) const;
  template <int Channels>
  void cross_group(std::array<simd::F32, simd::kLanes>& scores, Index first, Index channel) const;
  void multiply_about_pivot(const Tile& scores, const Tile& readers, Index first) const;
  void multiply_pair_by_pair(const Tile& scores, const Tile& readers) const;
  template <bool Decays>
  void weigh(const Tile& scores) const;
  simd::F32 decays(Index token, Index col, float sum, simd::F32 sums) const;

  const Mask& mask_;
  const GateSums& gates_;
  Tile key_columns_;
  Tile scores_;
  Strip* strips_;
  Tile decayed_readers_;  // from the pivot on
  Tile pivot_step_;       // the decay from one pivot to the next
  Index first_ = 0;
  bool has_pivots_ = false;
};

}  // namespace tegula::TEGULA_ISA
