// Lanes run along the channels, so keys and values go from memory to registers, once for all the rows of a group.
// Reading each row also asks for the one that is kKeysAtOnce ahead, wherever its page lies.

#include <algorithm>
#include <cstring>
#include <utility>

#include "attention/attend/cpu_keys.h"
#include "attention/attend/cpu_methods.h"
#include "attention/attend/cpu_scores.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

constexpr int kRowsAtOnce = 4;
constexpr int kVectorsAtOnce = simd::kRegisters / 8;

TEGULA_INLINE void prefetch_bytes(const std::byte* row, Range bytes) {
  for (Index offset = bytes.begin; offset < bytes.end; offset += kCacheLine) simd::prefetch(row, offset);
}

// Takes as many keys at a time as give one vector of products.
template <DType Type, int Rows>
void multiply_keys(const Tile products, const Tile queries, const KeyRows& keys, const KeyRows& coming) {
  constexpr int kKeys = kLanes / Rows;
  const Index coming_bytes = coming.stride == 1 ? coming.width * size_of(coming.dtype) : 0;
  for (Index first = 0; first < keys.count; first += kKeys) {
    TEGULA_UNROLL for (int key = 0; key < kKeys; ++key) prefetch_bytes(coming.rows[first + key], {0, coming_bytes});
    std::array<F32, kLanes> partial{};
    for (Index col = 0; col < queries.cols; col += kLanes) {
      TEGULA_UNROLL for (int key = 0; key < kKeys; ++key) {
        const F32 channels = read_vector<Type>(keys.rows[first + key], col);
        TEGULA_UNROLL for (int row = 0; row < Rows; ++row) {
          partial[row * kKeys + key] = simd::fma(simd::load(queries[row] + col), channels, partial[row * kKeys + key]);
        }
      }
    }
    const auto sums = simd::bits_as<std::array<std::array<float, kKeys>, Rows>>(simd::sums(partial));
    TEGULA_UNROLL for (int row = 0; row < Rows; ++row) simd::store(products[row] + first, sums[row]);
  }
}

// sums = diag(kept) sums + weights values, for some columns.
template <DType Type, int Rows, int Vectors>
TEGULA_INLINE void add_columns(const Tile sums, const float* kept, const Tile weights, const KeyRows& values,
                               const KeyRows& coming, Index col) {
  const Index bytes = coming.stride == 1 ? size_of(coming.dtype) : 0;
  std::array<std::array<F32, Vectors>, Rows> added{};
  for (Index key = 0; key < values.count; ++key) {
    prefetch_bytes(coming.rows[key], {col * bytes, (col + Index{Vectors} * kLanes) * bytes});
    std::array<F32, Vectors> channels;
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      channels[vector] = read_vector<Type>(values.rows[key], col + vector * kLanes);
    }
    TEGULA_UNROLL for (int row = 0; row < Rows; ++row) {
      const F32 weight = simd::broadcast(weights[row][key]);
      TEGULA_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        added[row][vector] = simd::fma(weight, channels[vector], added[row][vector]);
      }
    }
  }
  TEGULA_UNROLL for (int row = 0; row < Rows; ++row) {
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      float* place = sums[row] + col + vector * kLanes;
      simd::store(place, simd::fma(simd::load(place), simd::broadcast(kept[row]), added[row][vector]));
    }
  }
}

template <DType Type, int Rows>
void add_values(const Tile sums, const float* kept, const Tile weights, const KeyRows& values, const KeyRows& coming) {
  Index col = 0;
  for (; col + Index{kVectorsAtOnce} * kLanes <= sums.cols; col += Index{kVectorsAtOnce} * kLanes) {
    add_columns<Type, Rows, kVectorsAtOnce>(sums, kept, weights, values, coming, col);
  }
  for (; col < sums.cols; col += kLanes) add_columns<Type, Rows, 1>(sums, kept, weights, values, coming, col);
}

// Calls use.operator()<Type, Rows>(range) for a few rows at a time. An odd number is rounded up.
template <class Use>
void for_each_few(Index rows, DType dtype, Use use) {
  with_key_type(dtype, [&]<DType Type> {
    Index row = 0;
    for (; rows - row > 2; row += kRowsAtOnce) use.template operator()<Type, kRowsAtOnce>({row, row + kRowsAtOnce});
    if (row < rows) use.template operator()<Type, 2>({row, row + 2});
  });
}

// Rows that are not whole vectors pass through a tile, whose padding is zero.
void stage_unless_whole(KeyRows& rows, const Tile& tile) {
  if (are_whole_vectors(rows)) return;
  load_rows(tile, rows);
  for (Index row = 0; row < kKeysAtOnce; ++row)
    rows.rows[row] = reinterpret_cast<std::byte*>(tile[std::min(row, rows.count - 1)]);
  rows.dtype = DType::f32;
}

Tile staging_for(Scratch& scratch, const KeyRows& rows) {
  return Tile::zeros(scratch, are_whole_vectors(rows) ? 0 : kKeysAtOnce, rows.width);
}

void scale_columns(const Tile& tile, const KeyRows& rows) {
  for (Index row = 0; row < tile.rows; ++row) {
    for (Index col = 0; col < tile.cols; col += kLanes) {
      simd::store(tile[row] + col, simd::load(tile[row] + col) * simd::load(&rows.scales[col]));
    }
  }
}

// Turns a row's scores into weights. Returns the factor that brings its earlier sums to the new peak.
float weigh(float* scores, Index count, float& peak, float& weight) {
  std::fill(scores + count, scores + round_up(count, kLanes), kHidden);
  F32 peaks = simd::broadcast(peak);
  for (Index col = 0; col < count; col += kLanes) peaks = simd::max(simd::load(scores + col), peaks);
  const float old_peak = std::exchange(peak, std::ranges::max(simd::bits_as<std::array<float, kLanes>>(peaks)));
  const F32 shift = shift_for(simd::broadcast(peak));
  F32 total{};
  for (Index col = 0; col < count; col += kLanes) {
    const F32 weights = simd::exp(simd::load(scores + col) - shift);
    simd::store(scores + col, weights);
    total += weights;
  }
  const float kept = simd::exp(old_peak - shift)[0];
  weight = weight * kept + simd::sum(total);
  return kept;
}

struct KeyBlock {
  KeyRows keys, values;
};

}  // namespace

void attend_with_few_rows(const SoftmaxSums& sums, const Group& group, Range rows, Range keys) {
  const AttentionParams& params = group.params();
  const Index count = rows.size();
  Scratch scratch;
  const Tile queries = Tile::zeros(scratch, round_up(count, 2), params.q.sizes[3]);
  const Tile values = Tile::zeros(scratch, queries.rows, params.v.sizes[3]);
  const Tile all_scores = Tile::uninitialised(scratch, queries.rows, kKeysAtOnce);
  const Tile bias = Tile::uninitialised(scratch, count, kKeysAtOnce);
  for_each_run(group.queries(), rows, queries, [](const MatrixView& run, const Tile& part) { tile::load(part, run); });
  std::fill_n(sums.peaks, count, kHidden);
  std::fill_n(sums.weights, count, 0.0f);

  std::array<KeyBlock, 2> blocks;
  group.locate(blocks[0].keys, blocks[0].values, block_from(keys.begin, keys));
  const Tile staged_keys = staging_for(scratch, blocks[0].keys);
  const Tile staged_values = staging_for(scratch, blocks[0].values);
  for (Index key = keys.begin, turn = 0; key < keys.end; key += kKeysAtOnce, turn ^= 1) {
    const Range range = block_from(key, keys);
    KeyBlock& block = blocks[turn];
    KeyBlock& coming = blocks[range.end < keys.end ? turn ^ 1 : turn];
    if (range.end < keys.end) group.locate(coming.keys, coming.values, block_from(range.end, keys));
    const Bias kind = fill_bias(bias, group, rows, range);
    if (kind == Bias::hides_all) continue;

    stage_unless_whole(block.keys, staged_keys);
    stage_unless_whole(block.values, staged_values);
    for_each_few(count, block.keys.dtype, [&]<DType Type, int Rows>(Range few) {
      multiply_keys<Type, Rows>(all_scores.row_range(few), queries.row_range(few), block.keys, coming.keys);
    });
    const Tile scores = all_scores.corner(count, range.size());
    if (params.k_scale) scale_columns(scores, block.keys);
    finish_scores(scores, kind == Bias::some ? &bias : nullptr, params);
    std::array<float, kFewRows> kept{};
    for (Index row = 0; row < count; ++row)
      kept[row] = weigh(scores[row], scores.cols, sums.peaks[row], sums.weights[row]);
    if (params.v_scale) scale_columns(scores, block.values);
    for_each_few(count, block.values.dtype, [&]<DType Type, int Rows>(Range few) {
      add_values<Type, Rows>(values.row_range(few), &kept[few.begin], all_scores.row_range(few), block.values,
                             coming.values);
    });
  }
  tile::load(sums.values, values.corner(count, values.cols));
}

}  // namespace tegula::TEGULA_ISA
