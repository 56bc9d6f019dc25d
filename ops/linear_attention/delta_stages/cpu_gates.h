#pragma once

#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

// The summed gates G of one head chunk. Each decay is the exponential of a difference, so none overflows needlessly.
class GateSums {
 public:
  // `tensor` is [B, H, T, D].
  GateSums(Scratch& scratch, const TensorView& tensor, Index most_tokens);

  void load(const MatrixView& sums);

  bool per_channel() const { return per_channel_; }
  // A row for each token if each channel has a gate, and otherwise one row for all.
  const Tile& values() const { return values_; }

  // Multiplies the row of each token i, from `first` on, by exp(G(i)).
  void decay_from_start(const Tile& rows, Index first) const;
  // Multiplies the row of each token i by exp(G(last) - G(i)).
  void decay_to_end(const Tile& rows) const;
  // Fills a row with exp(G(last)).
  void whole_decay(const Tile& row) const;

 private:
  void scale_rows(const Tile& rows) const;

  bool per_channel_;
  Tile values_;
  float* factors_;
};

}  // namespace tegula::TEGULA_ISA
