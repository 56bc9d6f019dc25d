// Bisection on the logit's value. Each pass moves one bound to a logit that occurs, so ties cost nothing, and once few
// tokens lie between the bounds they are gathered, so only the first few passes see the whole vocabulary.

#include "sampling/sample/cpu_cutoff.h"

#include <algorithm>

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::I32;

// Gathering a token costs about as much as a few passes over this many.
constexpr Index kWorthGathering = 16;

struct Side {
  double mass = 0;
  Index count = 0;
};

struct Split {
  Side upper;  // the tokens at or above the pivot
  float lowest_upper = 0;
  float highest_lower = 0;
};

template <bool Weighted>
Split split_at(const Tokens tokens, float pivot) {
  Side upper;
  I32 counts{};
  Packet lowest = filled_packet(-kMasked);
  Packet highest = filled_packet(kMasked);
  for (Index first = 0; first < tokens.count; first += kSumBlock) {
    const Index end = std::min(tokens.count, first + kSumBlock);
    Packet masses{};
    for (Index col = first; col < end; col += kPacketLength) {
      TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) {
        const Index at = col + index * simd::kLanes;
        const F32 x = simd::load(tokens.logits + at);
        const I32 is_upper = x >= pivot;
        counts = is_upper ? counts + 1 : counts;
        lowest[index] = simd::min(lowest[index], is_upper ? x : simd::broadcast(-kMasked));
        highest[index] = simd::max(highest[index], is_upper ? simd::broadcast(kMasked) : x);
        if constexpr (Weighted) masses[index] += is_upper ? simd::load(tokens.masses + at) : F32{};
      }
    }
    if constexpr (Weighted) upper.mass += sum_packet(masses);
  }
  upper.count = simd::sum(counts);
  if constexpr (!Weighted) upper.mass = static_cast<double>(upper.count);
  return {upper, -largest_in(map_packets([](F32 x) { return -x; }, lowest)), largest_in(highest)};
}

Tokens gather(Scratch& scratch, const Tokens tokens, Index count, float low, float high) {
  const Tokens few = Tokens::uninitialised(scratch, count, tokens.masses != nullptr);
  Index next = 0;
  for_each_within(tokens, low, high, [&](Index at) {
    if (tokens.masses != nullptr) few.masses[next] = tokens.masses[at];
    few.logits[next++] = tokens.logits[at];
  });
  few.pad();
  return few;
}

}  // namespace

float find_cutoff(Tokens tokens, double target, float low, float high) {
  const auto split = tokens.masses != nullptr ? split_at<true> : split_at<false>;
  Scratch scratch;
  Side above_high;
  Index from_low = -1;  // how many tokens lie at or above `low`, once that is known
  while (low < high) {
    // Rounding, and the flush of tiny halves to zero, can put it outside the bounds.
    const float middle = low / 2 + high / 2;
    const float pivot = low < middle && middle <= high ? middle : high;
    const Split parts = split(tokens, from_low < 0 ? low : pivot);
    if (parts.upper.mass >= target) {
      low = parts.lowest_upper;
      from_low = parts.upper.count;
    } else {
      high = parts.highest_lower;
      above_high = parts.upper;
    }
    if (const Index left = from_low - above_high.count; low < high && left * kWorthGathering < tokens.count) {
      tokens = gather(scratch, tokens, left, low, high);
      target -= above_high.mass;
      from_low = left;
      above_high = {};
    }
  }
  return low;
}

}  // namespace tegula::TEGULA_ISA
