#pragma once

// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).

#include <array>
#include <cstdint>

#include "core/api.h"
#include "sampling/distributions/kernel.h"

namespace tegula {

using Words = std::array<std::uint32_t, 4>;

TEGULA_INLINE constexpr Words philox(Words counter, std::uint64_t key) {
  auto low_key = static_cast<std::uint32_t>(key), high_key = static_cast<std::uint32_t>(key >> 32);
  auto [a, b, c, d] = counter;
  TEGULA_UNROLL for (int round = 0; round < 10; ++round, low_key += 0x9e3779b9, high_key += 0xbb67ae85) {
    const std::uint64_t first = std::uint64_t{0xd2511f53} * a, second = std::uint64_t{0xcd9e8d57} * c;
    a = static_cast<std::uint32_t>(second >> 32) ^ b ^ low_key;
    b = static_cast<std::uint32_t>(second);
    c = static_cast<std::uint32_t>(first >> 32) ^ d ^ high_key;
    d = static_cast<std::uint32_t>(first);
  }
  return {a, b, c, d};
}

// The known answers that its authors publish with Random123.
static_assert(philox({0, 0, 0, 0}, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
static_assert(philox({~0U, ~0U, ~0U, ~0U}, ~std::uint64_t{0}) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
static_assert(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822) ==
              Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});

// The words for one place in a result. A draw that needs more of them takes another turn.
TEGULA_INLINE Words random_words(std::uint64_t seed, Distribution distribution, Index place, std::uint32_t turn) {
  return philox({static_cast<std::uint32_t>(place), static_cast<std::uint32_t>(place >> 32), turn,
                 static_cast<std::uint32_t>(distribution)},
                seed);
}

}  // namespace tegula
