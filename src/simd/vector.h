#pragma once

// The vector vocabulary. Each instruction set's header supplies these, and the rest is built on them here:
//   kRegisters          how many vectors the CPU holds
//   broadcast, sqrt
//   fma(a, b, c)        a * b + c, rounded once everywhere but on the x86-64 baseline
//   min, max            give their second argument if either is NaN
//   widen, narrow       between U16 and U32, whose lanes must fit 16 bits
//   from_f16, to_f16    IEEE 754: to nearest even, with denormals, infinities and NaN
//   load_i8, store_i8   between a signed byte for each lane and I32, whose lanes must fit 8 bits
//   load_i8_pairs       two signed bytes for each lane, as 16-bit halves
//   dot_i16_pairs(a, b, c)     adds both products of a's and b's signed halves to that lane of c, modulo 2^32
//   dot_u8_i8_quads(a, b, c)   the same for four unsigned and four signed bytes. Only with TEGULA_MAY_HAVE_VNNI, and
//                              only if `has_vnni()`. It is assembly, so that it needs no copy of the library of its
//                              own.

#include <array>
#include <utility>

#ifdef __aarch64__
#include "simd/neon.h"
#elif TEGULA_VECTOR_BYTES == 64
#include "simd/avx512.h"
#elif TEGULA_VECTOR_BYTES == 32
#include "simd/avx2.h"
#else
#include "simd/baseline.h"
#endif

namespace tegula::TEGULA_ISA::simd {

TEGULA_INLINE F32 abs(F32 x) { return bits_as<F32>(bits_as<U32>(x) & 0x7fffffff); }

// 0, 1, 2, ...
TEGULA_INLINE F32 lane_numbers() {
  F32 lanes{};
  TEGULA_UNROLL for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = static_cast<float>(lane);
  return lanes;
}

// `magnitude` must not be negative.
TEGULA_INLINE F32 with_sign_of(F32 sign, F32 magnitude) {
  return bits_as<F32>(bits_as<U32>(magnitude) | (bits_as<U32>(sign) & 0x80000000));
}

// To nearest even, for magnitudes below 2^22. Next to this constant, floats are 1 apart.
TEGULA_INLINE F32 round(F32 x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

// Exact.
TEGULA_INLINE F32 from_bf16(U16 half) { return bits_as<F32>(widen(half) << 16); }

// To nearest even, and NaN stays NaN. The CPU's own instruction, where it has one, also turns denormals into zero.
#ifndef TEGULA_HAS_BF16
TEGULA_INLINE U16 to_bf16(F32 x) {
  const auto bits = bits_as<U32>(x);
  const U32 rounded = bits + 0x7fff + (bits >> 16 & 1);
  return narrow((x == x ? rounded : bits | 0x400000) >> 16);  // NOLINT(misc-redundant-expression): a test for NaN
}
#endif

#ifndef TEGULA_HAS_MASKS

// Touch only the first `count` lanes of memory. The other lanes load as zero.
template <class Vector = F32>
TEGULA_INLINE Vector load_first(const void* source, Index count) {
  constexpr Index kSize = sizeof(Vector) / kLanes;
  std::array<char, sizeof(Vector)> bytes{};
  TEGULA_UNROLL for (Index lane = 0; lane < kLanes; ++lane) {
    if (lane < count) std::memcpy(&bytes[lane * kSize], static_cast<const char*>(source) + lane * kSize, kSize);
  }
  return load<Vector>(bytes.data());
}

template <class Vector>
TEGULA_INLINE void store_first(void* destination, Vector vector, Index count) {
  constexpr Index kSize = sizeof(Vector) / kLanes;
  const auto bytes = bits_as<std::array<char, sizeof(Vector)>>(vector);
  TEGULA_UNROLL for (Index lane = 0; lane < kLanes; ++lane) {
    if (lane < count) std::memcpy(static_cast<char*>(destination) + lane * kSize, &bytes[lane * kSize], kSize);
  }
}

// `exponent` holds integers in [-252, 252]. Two factors reach denormals and infinity, which one could not express.
TEGULA_INLINE F32 times_power_of_two(F32 x, F32 exponent) {
  const I32 whole = __builtin_convertvector(exponent, I32);
  const I32 half = whole >> 1;
  return x * bits_as<F32>((half + 127) << 23) * bits_as<F32>((whole - half + 127) << 23);
}

#endif

// Lane i of the result is lane Source(i) of a and b laid end to end.
template <auto Source, class Vector>
TEGULA_INLINE Vector shuffle(Vector a, Vector b) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(a, b, Source(Lane)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

// For `shuffle`: the even or the odd lanes of a and b; and the inverse, their lower or upper halves in alternation.
template <int Parity>
constexpr int unzipped(int lane) {
  return 2 * lane + Parity;
}
template <int Half>
constexpr int zipped(int lane) {
  return lane / 2 + Half * kLanes / 2 + lane % 2 * kLanes;
}

namespace detail {

template <int Distance>
constexpr int partner(int lane) {
  return lane ^ Distance;
}

// Within each group of four lanes, alternates runs of a's and b's lower or upper half.
template <int Run, int Upper>
constexpr int interleaved(int lane) {
  const int place = lane % 4;
  return lane - place + 2 * Upper + (Run == 1 ? place / 2 : place % 2) + place / Run % 2 * kLanes;
}

// The two results of trading a's odd blocks for b's even ones.
template <int Block, int Second>
constexpr int traded(int lane) {
  return (lane & Block) != 0 ? kLanes + lane - Block * (1 - Second) : lane + Block * Second;
}

template <int Block>
TEGULA_INLINE void trade_blocks(std::array<F32, kLanes>& rows) {
  if constexpr (Block < kLanes) {
    TEGULA_UNROLL for (int row = 0; row < kLanes; ++row) {
      if ((row & Block) != 0) continue;
      const F32 a = rows[row];
      const F32 b = rows[row + Block];
      rows[row] = shuffle<traded<Block, 0>>(a, b);
      rows[row + Block] = shuffle<traded<Block, 1>>(a, b);
    }
    trade_blocks<2 * Block>(rows);
  }
}

}  // namespace detail

template <int Distance = kLanes / 2, class Vector>
TEGULA_INLINE auto sum(Vector x) {
  if constexpr (Distance == 0) {
    return +x[0];
  } else {
    return sum<Distance / 2>(x + shuffle<detail::partner<Distance>>(x, x));
  }
}

// Lane i of the result is the sum of rows[i]. That takes three instructions a row.
template <int Block = kLanes / 2>
TEGULA_INLINE F32 sums(std::array<F32, kLanes> rows) {
  if constexpr (Block == 0) {
    return rows[0];
  } else {
    TEGULA_UNROLL for (int row = 0; row < Block; ++row) {
      const F32 a = rows[row];
      const F32 b = rows[row + Block];
      rows[row] = shuffle<detail::traded<Block, 0>>(a, b) + shuffle<detail::traded<Block, 1>>(a, b);
    }
    return sums<Block / 2>(rows);
  }
}

// Moves bits only. Transposes each 4 x 4 block, and then the grid of blocks, so that every shuffle is one instruction.
TEGULA_INLINE void transpose(std::array<F32, kLanes>& rows) {
  using detail::interleaved;
  TEGULA_UNROLL for (int row = 0; row < kLanes; row += 4) {
    const F32 low01 = shuffle<interleaved<1, 0>>(rows[row], rows[row + 1]);
    const F32 high01 = shuffle<interleaved<1, 1>>(rows[row], rows[row + 1]);
    const F32 low23 = shuffle<interleaved<1, 0>>(rows[row + 2], rows[row + 3]);
    const F32 high23 = shuffle<interleaved<1, 1>>(rows[row + 2], rows[row + 3]);
    rows[row] = shuffle<interleaved<2, 0>>(low01, low23);
    rows[row + 1] = shuffle<interleaved<2, 1>>(low01, low23);
    rows[row + 2] = shuffle<interleaved<2, 0>>(high01, high23);
    rows[row + 3] = shuffle<interleaved<2, 1>>(high01, high23);
  }
  detail::trade_blocks<4>(rows);
}

// Asks for a cache line that will be read soon. The address need not be valid.
TEGULA_INLINE void prefetch(const void* base, Index byte_offset = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave its array
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(base) + byte_offset), 0, 2);
}

}  // namespace tegula::TEGULA_ISA::simd
