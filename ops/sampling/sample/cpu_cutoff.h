#pragma once

// Top-k and top-p both ask for the logit at which the mass, counted from the top, reaches a target.

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "simd/across_lanes.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {

inline constexpr float kMasked = -std::numeric_limits<float>::infinity();
inline constexpr float kLowestLogit = std::numeric_limits<float>::lowest();
// Sums are fp32 within a block of this many tokens, and double across blocks.
inline constexpr Index kSumBlock = 16 * kPacketLength;

// Both arrays own their memory up to a whole packet, and the logits there are kMasked.
struct Tokens {
  float* logits = nullptr;
  float* masses = nullptr;  // null if each token counts as 1
  Index count = 0;

  static Tokens uninitialised(Scratch& scratch, Index count, bool with_masses) {
    const Index padded = round_up(count, kPacketLength);
    return {scratch.take<float>(padded), with_masses ? scratch.take<float>(padded) : nullptr, count};
  }

  void pad() const {
    for (Index at = count; at % kPacketLength != 0; ++at) logits[at] = kMasked;
  }
};

TEGULA_INLINE Packet filled_packet(float value) {
  return map_packets([value](simd::F32 /*zero*/) { return simd::broadcast(value); }, Packet{});
}

TEGULA_INLINE float largest_in(const Packet& packet) {
  return std::ranges::max(simd::bits_as<std::array<float, kPacketLength>>(packet));
}

// Bit i says whether logits[i], in a packet, lies in [low, high].
TEGULA_INLINE std::uint32_t lanes_within(const float* logits, float low, float high) {
  return simd::lanes_where<kPacketLength>([=](int lane) {
    const simd::F32 x = simd::load(logits + lane);
    return (x >= low) & (x <= high);
  });
}

// Calls visit(index) for each token whose logit lies in [low, high], in order.
template <class Visit>
TEGULA_INLINE void for_each_within(const Tokens& tokens, float low, float high, Visit visit) {
  for (Index first = 0; first < tokens.count; first += kPacketLength) {
    for (std::uint32_t bits = lanes_within(tokens.logits + first, low, high); bits != 0; bits &= bits - 1) {
      visit(first + __builtin_ctz(bits));
    }
  }
}

// The largest logit such that the tokens at or above it have a mass of at least `target`. It is sought in [low, high],
// which must be finite, with no token above. If the mass there falls short, the result is `low`.
float find_cutoff(Tokens tokens, double target, float low, float high);

}  // namespace tegula::TEGULA_ISA
