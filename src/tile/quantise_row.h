#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "tile/stream.h"

namespace tegula::TEGULA_ISA {

namespace detail {

// NaN unless the row is finite. As integers, the magnitudes of NaN and infinity exceed all others.
inline float largest_magnitude(const RowStream x, Index length) {
  std::array<simd::I32, kPacketVectors> peaks{};
  for (Index col = 0; col < length; col += kPacketLength) {
    const Packet packet = x.load(col);
    TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) {
      const auto magnitude = simd::bits_as<simd::I32>(simd::abs(packet[index]));
      peaks[index] = magnitude > peaks[index] ? magnitude : peaks[index];
    }
  }
  const auto peak =
      simd::bits_as<float>(std::ranges::max(simd::bits_as<std::array<std::int32_t, kPacketLength>>(peaks)));
  return peak <= std::numeric_limits<float>::max() ? peak : std::numeric_limits<float>::quiet_NaN();
}

// The row is read again, from the cache, while the next is on its way.
inline void write_codes(std::int8_t* codes, const RowStream x, const RowStream next, Index length, float scale) {
  const auto encode = [&](std::int8_t* to, Index col) __attribute__((always_inline)) {
    const Packet packet = x.load(col);
    TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) {
      simd::store_i8(to + index * simd::kLanes, __builtin_convertvector(simd::round(packet[index] / scale), simd::I32));
    }
  };
  Index col = 0;
  for (; col + kPacketLength <= length; col += kPacketLength) {
    next.prefetch(col);
    encode(codes + col, col);
  }
  if (col < length) {
    std::array<std::int8_t, kPacketLength> last;
    encode(last.data(), col);
    std::copy_n(last.data(), length - col, codes + col);
  }
}

}  // namespace detail

// Writes x / scale, rounded to nearest even, and returns the scale: the row's largest magnitude over 127, or NaN if the
// row is not finite. Unless the scale is positive, the codes are 0.
inline float quantise_row(std::int8_t* codes, const RowStream x, const RowStream next, Index length) {
  const float scale = detail::largest_magnitude(x, length) / 127;
  if (scale > 0) {
    detail::write_codes(codes, x, next, length, scale);
  } else {
    std::fill_n(codes, length, 0);
  }
  return scale;
}

}  // namespace tegula::TEGULA_ISA
