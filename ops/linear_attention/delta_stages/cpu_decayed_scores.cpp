// One gate for a head leaves the sum over the channels a plain product. A gate for each channel does not, and splitting
// its decay into exp(G(i)) exp(-G(j)) would overflow. So rows go in groups of a vector's length, and the token p before
// a group is its pivot:
//   - An earlier key decays by exp(G(p) - G(j)) and a reader by exp(G(i) - G(p)). Both spans run forward in time, so
//     neither factor is large, and the scores are one product.
//   - The group's own keys decay token by token, and end up decayed to the next pivot.
// That takes one exponential for each token and channel, however strong the gates.

#include "linear_attention/delta_stages/cpu_decayed_scores.h"

#include <algorithm>
#include <array>
#include <utility>

#include "simd/math.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;
using simd::lane_numbers;

// This many independent chains of arithmetic hide each other's latency.
constexpr int kChains = 4;

// Positive gates could make one factor of a decay overflow, or magnify another that has underflowed.
bool grows_little(const Tile& sums) {
  constexpr float kMostGrowth = 16;
  F32 growth{};
  for (Index col = 0; col < sums.cols; col += kLanes) {
    F32 lowest = simd::load(sums.data + col);
    for (Index row = 1; row < sums.rows; ++row) {
      const F32 sum = simd::load(sums[row] + col);
      growth = simd::max(sum - lowest, growth);
      lowest = simd::min(sum, lowest);
    }
  }
  return simd::sum(growth > kMostGrowth ? growth : F32{}) == 0;
}

}  // namespace

Mask::Mask(Scratch& scratch, const TensorView& mask, Index most_tokens, float largest_exponent_ahead)
    : weights(Tile::zeros(scratch, most_tokens, most_tokens)),
      widths(scratch.take<Index>(most_tokens)),
      largest_exponent_ahead(largest_exponent_ahead) {
  if (mask && most_tokens > 0) tile::load(weights, mask.matrix().block(0, 0, most_tokens, most_tokens));
  for (Index row = 0; row < most_tokens; ++row) {
    if (!mask) std::fill_n(weights[row], row, 1.0f);
    widths[row] = nonzero_length(weights[row], most_tokens);
    looks_ahead |= widths[row] > row + 1;
  }
}

DecayedScores::DecayedScores(Scratch& scratch, const Mask& mask, const GateSums& gates, Index key_width)
    : mask_(mask),
      gates_(gates),
      key_columns_(Tile::uninitialised(scratch, key_width, mask.weights.cols)),
      scores_(Tile::uninitialised(scratch, kBlock, mask.weights.cols)),
      strips_(scratch.take<Strip>(ceil_div(key_width, kLanes))),
      decayed_readers_(Tile::uninitialised(scratch, kLanes, key_width)),
      pivot_step_(Tile::uninitialised(scratch, 1, key_width)) {}

void DecayedScores::start(const MatrixView& keys) {
  key_columns_.cols = keys.rows;
  tile::load(key_columns_, keys.transposed());
  first_ = 0;
  has_pivots_ = gates_.per_channel() && !mask_.looks_ahead && grows_little(gates_.values());
}

Tile DecayedScores::next(const Tile& readers) {
  const Index width = *std::max_element(mask_.widths + first_, mask_.widths + first_ + readers.rows);
  const Tile scores = scores_.corner(readers.rows, std::min(width, key_columns_.cols));
  if (!gates_.per_channel()) {
    tile::mma(scores, readers, key_columns_.corner(readers.cols, scores.cols));
    weigh<true>(scores);
  } else {
    if (!has_pivots_) multiply_pair_by_pair(scores, readers);
    for (Index row = 0; has_pivots_ && row < readers.rows; row += kLanes) {
      const Range group{row, std::min(readers.rows, row + kLanes)};
      multiply_about_pivot(scores.row_range(group), readers.row_range(group), first_ + row);
    }
    weigh<false>(scores);
  }
  first_ += readers.rows;
  return scores;
}

// Fills strips_, decayed_readers_ and pivot_step_ for the group that starts at token `first`. A short group repeats its
// last token.
void DecayedScores::decay_from_pivot(const Tile& readers, Index first) const {
  const Tile sums = gates_.values();
  const Tile decayed = decayed_readers_;
  for (Index col = 0; col < readers.cols; col += kLanes) {
    Strip& strip = strips_[col / kLanes];
    const F32 pivot = simd::load(sums[std::max<Index>(first - 1, 0)] + col);
    F32 previous = pivot;
    F32 since_pivot = simd::broadcast(1);
    for (Index top = 0; top < kLanes; top += kChains) {
      std::array<F32, kChains> steps;
      TEGULA_UNROLL for (Index chain = 0; chain < kChains; ++chain) {
        const F32 sum = simd::load(sums[first + std::min(top + chain, readers.rows - 1)] + col);
        steps[chain] = simd::exp(sum - std::exchange(previous, sum));
      }
      TEGULA_UNROLL for (Index chain = 0; chain < kChains; ++chain) {
        const Index row = top + chain;
        const F32 reader = simd::load(readers[std::min(row, readers.rows - 1)] + col);
        simd::store(strip.steps[row].data(), steps[chain]);
        simd::store(strip.readers[row].data(), reader);
        simd::store(decayed[row] + col, reader * (since_pivot *= steps[chain]));
      }
    }
    simd::store(pivot_step_.data + col, simd::exp(previous - pivot));
  }
}

// Adds some channels to the scores within a group, and decays all their keys so far to the group's end.
template <int Channels>
TEGULA_INLINE void DecayedScores::cross_group(std::array<F32, kLanes>& scores, Index first, Index channel) const {
  const Tile columns = key_columns_.row_range({channel, channel + Channels});
  const Strip& strip = strips_[channel / kLanes];
  const Index lane = channel % kLanes;
  std::array<F32, Channels> keys;
  TEGULA_UNROLL for (int each = 0; each < Channels; ++each) keys[each] = simd::load(columns[each] + first);
  TEGULA_UNROLL for (int row = 0; row < kLanes; ++row) {
    TEGULA_UNROLL for (int each = 0; each < Channels; ++each) {
      keys[each] = lane_numbers() < static_cast<float>(row) ? keys[each] * strip.steps[row][lane + each] : keys[each];
      scores[row] = simd::fma(simd::broadcast(strip.readers[row][lane + each]), keys[each], scores[row]);
    }
  }
  std::array<F32, Channels> steps;
  TEGULA_UNROLL for (int each = 0; each < Channels; ++each) {
    simd::store(columns[each] + first, keys[each]);
    steps[each] = simd::broadcast(pivot_step_.data[channel + each]);
  }
  for (Index col = 0; col < first; col += kLanes) {
    TEGULA_UNROLL for (int each = 0; each < Channels; ++each) {
      simd::store(columns[each] + col, simd::load(columns[each] + col) * steps[each]);
    }
  }
}

// Finds the scores up to the diagonal for the group that starts at token `first`, and moves the pivot past it.
void DecayedScores::multiply_about_pivot(const Tile& scores, const Tile& readers, Index first) const {
  decay_from_pivot(readers, first);
  tile::mma(scores, decayed_readers_.corner(readers.rows, readers.cols), key_columns_.corner(readers.cols, first));

  std::array<F32, kLanes> within{};
  Index channel = 0;
  for (; channel + kChains <= readers.cols; channel += kChains) cross_group<kChains>(within, first, channel);
  for (; channel < readers.cols; ++channel) cross_group<1>(within, first, channel);
  TEGULA_UNROLL for (int row = 0; row < kLanes; ++row) simd::store(scores[row] + first, within[row]);
}

// From the tokens that start at `col`, and have `sums`, to `token`, which has `sum`.
TEGULA_INLINE F32 DecayedScores::decays(Index token, Index col, float sum, F32 sums) const {
  const F32 exponents = sum - sums;
  if (!mask_.looks_ahead) return simd::exp(exponents);
  const F32 limited = simd::min(simd::broadcast(mask_.largest_exponent_ahead), exponents);
  return simd::exp(lane_numbers() > static_cast<float>(token - col) ? limited : exponents);
}

void DecayedScores::multiply_pair_by_pair(const Tile& scores, const Tile& readers) const {
  Scratch scratch;
  const Tile& sums = gates_.values();
  const Tile sum_columns = Tile::uninitialised(scratch, readers.cols, scores.cols);
  tile::load(sum_columns, sums.corner(scores.cols, sums.cols).transposed());
  for (Index row = 0; row < scores.rows; ++row) {
    for (Index col = 0; col < scores.cols; col += kLanes) {
      F32 score{};
      for (Index channel = 0; channel < readers.cols; ++channel) {
        const F32 decay =
            decays(first_ + row, col, sums[first_ + row][channel], simd::load(sum_columns[channel] + col));
        score = simd::fma(simd::load(key_columns_[channel] + col) * readers[row][channel], decay, score);
      }
      simd::store(scores[row] + col, score);
    }
  }
}

// A selection, since what the mask hides may be infinite.
template <bool Decays>
void DecayedScores::weigh(const Tile& scores) const {
  const float* sums = gates_.values().data;
  for (Index row = 0; row < scores.rows; ++row) {
    const Index token = first_ + row;
    for (Index col = 0; col < scores.cols; col += kLanes) {
      const F32 weight = simd::load(mask_.weights[token] + col);
      F32 score = simd::load(scores[row] + col) * weight;
      if constexpr (Decays) score *= decays(token, col, sums[token], simd::load(sums + col));
      simd::store(scores[row] + col, weight == 0.0f ? F32{} : score);
    }
  }
}

}  // namespace tegula::TEGULA_ISA
