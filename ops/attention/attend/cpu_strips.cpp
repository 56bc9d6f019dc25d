// Everything is transposed, with a query in each lane: scores' = K Q' and sums' += V' weights'. Keys and values are
// then the left operands of `mma`, which takes them as they lie, and the softmax needs no sum across a vector.

#include <algorithm>
#include <cstring>
#include <new>
#include <span>

#include "attention/attend/cpu_keys.h"
#include "attention/attend/cpu_methods.h"
#include "attention/attend/cpu_scores.h"
#include "tile/pairs.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;
using simd::U32;

// A few vectors of rows.
struct Strip {
  Range rows;
  Tile queries;  // [D, rows], or [D / 2, rows] in pairs
  Tile sums;     // [Dv, rows]
  std::array<float, kStrip> peaks, weights;
};

// The product of two bf16 numbers is exact in fp32. The weights are not bf16, so the values cannot go this way.
bool multiplies_pairs(const AttentionParams& params) {
  return params.q.dtype == DType::bf16 && params.k.dtype == DType::bf16 && params.k.strides[3] == 1 &&
         params.k.sizes[3] % 2 == 0 && tile::has_pairs();
}

// Joins each two rows, which hold bf16 numbers, into one.
Tile paired(const Tile& tile) {
  for (Index row = 0; row < tile.rows / 2; ++row) {
    for (Index col = 0; col < tile.cols; col += kLanes) {
      simd::store(tile[row] + col,
                  simd::load<U32>(tile[2 * row] + col) >> 16 | simd::load<U32>(tile[2 * row + 1] + col));
    }
  }
  return tile.corner(tile.rows / 2, tile.cols);
}

// An odd number of cache lines keeps a column out of the same few sets of the cache.
Tile spaced_tile(Scratch& scratch, Index rows, Index cols) {
  return Tile::uninitialised(scratch, rows, (ceil_div(cols, Tile::kPadding) | 1) * Tile::kPadding).corner(rows, cols);
}

void load_scaled(const Tile& tile, const KeyRows& rows) {
  load_rows(tile, rows);
  for (Index row = 0; row < rows.count && rows.dtype == DType::i8; ++row) {
    for (Index col = 0; col < rows.width; col += kLanes) {
      simd::store(tile[row] + col, simd::load(tile[row] + col) * rows.scales[row]);
    }
  }
}

// Queues each run of evenly spaced rows.
void expect(Prefetcher& prefetcher, const KeyRows& rows) {
  for (Index first = 0, end = 0; first < rows.count; first = end) {
    const Index step = rows.rows[std::min(first + 1, rows.count - 1)] - rows.rows[first];
    for (end = first + 1; end < rows.count && rows.rows[end] - rows.rows[end - 1] == step;) ++end;
    prefetcher.add({const_cast<std::byte*>(rows.rows[first]), rows.dtype, end - first, rows.width,
                    step / size_of(rows.dtype), rows.stride});
  }
}

// Turns scores [keys, rows] into weights, and brings the strip's sums to the new peaks.
void weigh(Strip& strip, const Tile scores) {
  const Tile sums = strip.sums;
  for (Index col = 0; col < scores.cols; col += kLanes) {
    const F32 old_peak = simd::load(&strip.peaks[col]);
    std::array<F32, 2> peaks{old_peak, old_peak};
    for (Index key = 0; key < scores.rows; key += 2) {
      peaks[0] = simd::max(simd::load(scores[key] + col), peaks[0]);
      peaks[1] = simd::max(simd::load(scores[std::min(key + 1, scores.rows - 1)] + col), peaks[1]);
    }
    const F32 peak = simd::max(peaks[0], peaks[1]);
    const F32 shift = shift_for(peak);
    F32 total{};
#pragma GCC unroll 4
    for (Index key = 0; key < scores.rows; ++key) {
      const F32 weight = simd::exp(simd::load(scores[key] + col) - shift);
      simd::store(scores[key] + col, weight);
      total += weight;
    }
    const F32 kept = simd::exp(old_peak - shift);
    simd::store(&strip.peaks[col], peak);
    simd::store(&strip.weights[col], simd::fma(simd::load(&strip.weights[col]), kept, total));
    if (simd::sum(peak != old_peak) == 0) continue;
    for (Index row = 0; row < sums.rows; ++row) simd::store(sums[row] + col, simd::load(sums[row] + col) * kept);
  }
}

class Sweep {
 public:
  Sweep(Scratch& scratch, const Group& group)
      : group_(group),
        in_pairs_(multiplies_pairs(group.params())),
        keys_(spaced_tile(scratch, kKeysAtOnce, group.params().k.sizes[3] / (in_pairs_ ? 2 : 1))),
        values_(spaced_tile(scratch, kKeysAtOnce, group.params().v.sizes[3])),
        scores_(Tile::uninitialised(scratch, kKeysAtOnce, kStrip)),
        bias_(Tile::uninitialised(scratch, kStrip, kKeysAtOnce)),
        transposed_bias_(Tile::uninitialised(scratch, kKeysAtOnce, kStrip)) {}

  Strip start(Scratch& scratch, Range rows) const {
    const Index width = group_.params().q.sizes[3];
    Strip strip{
        rows, Tile::zeros(scratch, width, rows.size()), Tile::zeros(scratch, values_.cols, rows.size()), {}, {}};
    strip.peaks.fill(kHidden);
    Scratch staging;
    const Tile queries = Tile::uninitialised(staging, rows.size(), width);
    for_each_run(group_.queries(), rows, queries,
                 [](const MatrixView& run, const Tile& part) { tile::load(part, run); });
    tile::load(strip.queries, queries.transposed());
    if (in_pairs_) strip.queries = paired(strip.queries);
    return strip;
  }

  // Takes the strips through a block of keys, which are read only if one of them sees any, and fetches the next.
  void advance(std::span<Strip> strips, Range block, Range next) const {
    Prefetcher ahead;
    bool is_loaded = false;
    for (Strip& strip : strips) {
      const Range window = group_.keys_of_any(strip.rows);
      const Range keys{std::max(window.begin, block.begin), std::min(window.end, block.end)};
      if (keys.size() <= 0) continue;
      const Bias bias = fill_bias(bias_, group_, strip.rows, keys);
      if (bias == Bias::hides_all) continue;
      if (!std::exchange(is_loaded, true)) load(block, next, ahead);

      const Range own{keys.begin - block.begin, keys.end - block.begin};
      const Tile scores = scores_.corner(keys.size(), strip.rows.size());
      if (in_pairs_) {
        tile::mma_pairs(scores, keys_.row_range(own), strip.queries);
      } else {
        tile::mma(scores, keys_.row_range(own), strip.queries);
      }
      if (bias == Bias::some) tile::load(transposed_bias_, bias_.corner(scores.cols, scores.rows).transposed());
      finish_scores(scores, bias == Bias::some ? &transposed_bias_ : nullptr, group_.params());
      weigh(strip, scores);
      tile::mma(strip.sums, values_.row_range(own).transposed(), scores, tile::Update::add, &ahead);
    }
  }

 private:
  void load(Range block, Range next, Prefetcher& ahead) const {
    KeyRows keys;
    KeyRows values;
    group_.locate(keys, values, block);
    if (in_pairs_) {
      for (Index row = 0; row < keys.count; ++row) std::memcpy(keys_[row], keys.rows[row], keys_.cols * sizeof(float));
    } else {
      load_scaled(keys_, keys);
    }
    load_scaled(values_, values);
    if (next.size() == 0) return;
    group_.locate(keys, values, next);
    expect(ahead, keys);
    expect(ahead, values);
  }

  const Group& group_;
  const bool in_pairs_;
  const Tile keys_, values_, scores_, bias_, transposed_bias_;
};

}  // namespace

void attend_in_strips(const SoftmaxSums& sums, const Group& group, Range rows, Range keys) {
  Scratch scratch;
  const Sweep sweep(scratch, group);
  const Index count = ceil_div(rows.size(), kStrip);
  const std::span strips(scratch.take<Strip>(count), count);
  for (Index index = 0, row = rows.begin; index < count; ++index, row += kStrip) {
    new (&strips[index]) Strip(sweep.start(scratch, {row, std::min(row + kStrip, rows.end)}));
  }
  for (Index key = keys.begin; key < keys.end; key += kKeysAtOnce) {
    const Range block = block_from(key, keys);
    sweep.advance(strips, block, block_from(block.end, keys));
  }
  for (const Strip& strip : strips) {
    const SoftmaxSums own = sums.row_range({strip.rows.begin - rows.begin, strip.rows.end - rows.begin});
    tile::load(own.values, strip.sums.transposed());
    std::copy_n(strip.peaks.begin(), strip.rows.size(), own.peaks);
    std::copy_n(strip.weights.begin(), strip.rows.size(), own.weights);
  }
}

}  // namespace tegula::TEGULA_ISA
