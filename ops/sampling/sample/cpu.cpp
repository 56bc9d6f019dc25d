// Every filter keeps the tokens above some logit, so a row needs cutoffs and no sorting. One task does a whole row,
// which makes its draw the same on any number of threads.

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "core/error.h"
#include "core/executor.h"
#include "core/number_text.h"
#include "sampling/sample/cpu_cutoff.h"
#include "sampling/sample/kernel.h"
#include "simd/math.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

// In place of a token.
constexpr Index kHasNan = -1;
constexpr Index kAllMasked = -2;

struct Options {
  float uniform;
  float temperature;
  Index top_k;
  float top_p;
  float min_p;
};

TEGULA_INLINE Packet larger(const Packet& a, const Packet& b) {
  return map_packets([](F32 u, F32 v) { return simd::max(u, v); }, a, b);
}

// Converts a row into `tokens`. `peaks` gets the largest logit of each lane of each block. Returns the largest of all,
// or NaN if there is one.
float load_row(const Tokens tokens, const Tokens peaks, const RowStream logits) {
  constexpr Index kLookAhead = 1024;
  Packet overall = filled_packet(kMasked);
  Packet nans{};
  for (Index first = 0; first < tokens.count; first += kSumBlock) {
    const Index end = std::min(tokens.count, first + kSumBlock);
    Packet peak = filled_packet(kMasked);
    for (Index col = first; col < end; col += kPacketLength) {
      logits.prefetch(col + kLookAhead);
      Packet x = logits.load(col);
      store_packet(tokens.logits + col, x);
      if (col + kPacketLength > end) {
        tokens.pad();
        x = load_packet(tokens.logits + col);
      }
      peak = larger(peak, x);
      nans = map_packets([](F32 value, F32 seen) { return value >= kMasked ? seen : value; }, x, nans);
    }
    store_packet(peaks.logits + first / kSumBlock * kPacketLength, peak);
    overall = larger(overall, peak);
  }
  return largest_in(overall) + sum_packet(nans);
}

Index first_at(const Tokens& tokens, const Tokens& peaks, float largest) {
  const auto find = [largest](const float* logits) {
    Index first = 0;
    while (lanes_within(logits + first, largest, largest) == 0) first += kPacketLength;
    return first + __builtin_ctz(lanes_within(logits + first, largest, largest));
  };
  const Index block = find(peaks.logits) / kPacketLength * kSumBlock;
  return block + find(tokens.logits + block);
}

// Moves the k best to the front, in order, and returns their ids. The k-th best peak is a bound that few others pass.
const std::int32_t* keep_top_k(Scratch& scratch, Tokens& tokens, const Tokens& peaks, Index k, float largest) {
  auto* ids = scratch.take<std::int32_t>(tokens.count);
  const auto keep_from = [&](float low, const auto& id_at) {
    float* logits = tokens.logits;
    Index kept = 0;
    for_each_within(tokens, low, largest, [&](Index at) {
      ids[kept] = id_at(at);
      logits[kept++] = logits[at];
    });
    tokens.count = kept;
    tokens.pad();
  };
  const auto target = static_cast<double>(k);
  const float bound = find_cutoff(peaks, target, kLowestLogit, largest);
  const float cutoff = bound > kLowestLogit ? bound : find_cutoff(tokens, target, kLowestLogit, largest);
  keep_from(cutoff, [](Index at) { return static_cast<std::int32_t>(at); });
  keep_from(find_cutoff(tokens, target, cutoff, largest), [ids](Index at) { return ids[at]; });
  return ids;
}

// Sets each mass to mass_of(logit, mass) and each block's running sum in `ends`. Returns the total.
template <class Function>
double sum_masses(double* ends, const Tokens tokens, Function mass_of) {
  double total = 0;
  for (Index first = 0; first < tokens.count; first += kSumBlock) {
    const Index end = std::min(tokens.count, first + kSumBlock);
    Packet sums{};
    for (Index col = first; col < end; col += kPacketLength) {
      const Packet masses = map_packets(mass_of, load_packet(tokens.logits + col), load_packet(tokens.masses + col));
      store_packet(tokens.masses + col, masses);
      sums = map_packets([](F32 sum, F32 mass) { return sum + mass; }, sums, masses);
    }
    *ends++ = total += sum_packet(sums);
  }
  return total;
}

// The first token at which the running sum exceeds this fraction of the total. It never has a mass of 0.
Index token_at(const Tokens& tokens, const double* ends, float fraction) {
  const double total = ends[(tokens.count - 1) / kSumBlock];
  const double target = fraction * total;
  Index block = 0;
  while (ends[block] <= target && ends[block] < total) ++block;
  double sum = block > 0 ? ends[block - 1] : 0;
  Index token = 0;
  for (Index at = block * kSumBlock; at < std::min(tokens.count, (block + 1) * kSumBlock); ++at) {
    if (tokens.masses[at] == 0) continue;
    token = at;
    sum += tokens.masses[at];
    if (sum > target && fraction < 1) break;
  }
  return token;
}

Index draw(const RowStream logits, Index vocabulary, const Options options) {
  Scratch scratch;
  const Index blocks = ceil_div(vocabulary, kSumBlock);
  Tokens tokens = Tokens::uninitialised(scratch, vocabulary, false);
  const Tokens peaks = Tokens::uninitialised(scratch, blocks * kPacketLength, false);
  float largest = load_row(tokens, peaks, logits);
  if (std::isnan(largest)) return kHasNan;
  if (largest == kMasked) return kAllMasked;
  if (options.temperature == 0) return first_at(tokens, peaks, largest);

  const std::int32_t* ids = nullptr;
  if (std::isinf(largest)) {
    // In the limit these tokens tie, which passes every filter, and the others have no chance.
    const auto limit = [](F32 x) { return x == -kMasked ? F32{} : simd::broadcast(kMasked); };
    map_row(tokens.logits, vocabulary, limit, tokens.logits);
    largest = 0;
  } else if (options.top_k > 0 && options.top_k < vocabulary) {
    ids = keep_top_k(scratch, tokens, peaks, options.top_k, largest);
  }

  // The likeliest token's mass is 1.
  tokens.masses = scratch.take<float>(round_up(tokens.count, kPacketLength));
  auto* ends = scratch.take<double>(blocks);
  const double total =
      sum_masses(ends, tokens, [=](F32 x, F32 /*unset*/) { return simd::exp((x - largest) / options.temperature); });
  float cutoff = kLowestLogit;
  if (options.top_p < 1) {
    // Tokens lighter than this, even if all were, would sum to less than what top-p leaves out.
    const double light = (1.0 - options.top_p) * total / static_cast<double>(2 * tokens.count);
    const double low = std::max<double>(largest + options.temperature * std::log(light), kLowestLogit);
    cutoff = find_cutoff(tokens, options.top_p * total, static_cast<float>(low), largest);
  }
  if (options.top_p < 1 || options.min_p > 0) {
    sum_masses(ends, tokens, [=](F32 x, F32 mass) {
      const F32 in_nucleus = x >= cutoff ? mass : F32{};
      return in_nucleus >= options.min_p ? in_nucleus : F32{};
    });
  }
  const Index token = token_at(tokens, ends, options.uniform);
  return ids != nullptr ? ids[token] : token;
}

const float* checked_values(Scratch& scratch, const char* name, const TensorView& option, float most = 1) {
  const Tile values = Tile::uninitialised(scratch, 1, option.sizes[0]);
  tile::load(values, option.matrix());
  for (Index row = 0; row < values.cols; ++row) {
    if (const float value = values.data[row]; !(value >= 0 && value <= most)) {
      refuse("sample", name, most == 1 ? "in [0, 1]" : "finite and at least 0", number_text(value));
    }
  }
  return values.data;
}

}  // namespace

void sample(const SampleParams& params) {
  const MatrixView logits = params.logits.matrix();
  if (logits.rows == 0) return;
  Scratch scratch;
  const float* uniform = checked_values(scratch, "uniform", params.uniform);
  const float* temperature =
      checked_values(scratch, "temperature", params.temperature, std::numeric_limits<float>::max());
  const float* top_p = checked_values(scratch, "top_p", params.top_p);
  const float* min_p = checked_values(scratch, "min_p", params.min_p);
  for (Index row = 0; row < logits.rows; ++row) {
    if (const Index k = params.top_k.integer(row); k < 0) refuse("sample", "top_k", "at least 0", std::to_string(k));
  }

  auto* drawn = scratch.take<Index>(logits.rows);
  parallel_ranges(logits.rows, kElementsWorthATask / round_up(logits.cols, kSumBlock), [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      drawn[row] = draw({logits, row}, logits.cols,
                        {uniform[row], temperature[row], params.top_k.integer(row), top_p[row], min_p[row]});
    }
  });
  for (Index row = 0; row < logits.rows; ++row) {
    if (drawn[row] >= 0) continue;
    refuse("sample", "logits", "free of NaN, with a value above -inf in each row",
           (drawn[row] == kHasNan ? "NaN in row " : "only -inf in row ") + std::to_string(row));
  }
  std::copy_n(drawn, logits.rows, static_cast<Index*>(params.out.data));
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(sample);
