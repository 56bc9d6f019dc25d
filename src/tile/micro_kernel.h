#pragma once

// The register-blocked product at the heart of `mma` and of GEMM. Only libtegula includes this.
//
// The contract. A micro-kernel updates Rows x Vectors vectors of fp32 C with the product of
//   A: Rows x (steps * Format::kParts) words of 32 bits, with any strides, each word broadcast in turn;
//   B: `steps` rows of Vectors vectors, each lane holding Format::kRun consecutive elements along the depth.
// It reads and writes whole vectors, so columns are the caller's to pad; rows are exact. Products are summed in order
// of depth, in fp32 and from zero, and C joins last. Overwriting never reads C. Nothing needs alignment.

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "simd/vector.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

// The CPUs with AVX-512 but no bf16 instructions are Intel's older ones, which wait once about ten lines are on their
// way.
#ifdef TEGULA_HAS_BF16
inline constexpr bool kHasFewFillBuffers = false;
#else
inline constexpr bool kHasFewFillBuffers = simd::kLanes == 16;
#endif

// The formats of B. One lane's run of elements is multiplied in kParts instructions.
struct PlainFormat {
  static constexpr int kRun = 1;
  static constexpr int kParts = 1;
  static simd::F32 multiply_add(simd::F32 a, simd::F32 b, simd::F32 c) { return simd::fma(a, b, c); }
};

struct F32Format : PlainFormat {
  static constexpr Index kVectorBytes = sizeof(simd::F32);
  static simd::F32 decode(const std::byte* vector, int /*part*/) { return simd::load(vector); }
};

struct F16Format : PlainFormat {
  static constexpr Index kVectorBytes = sizeof(simd::U16);
  static simd::F32 decode(const std::byte* vector, int /*part*/) {
    return simd::from_f16(simd::load<simd::U16>(vector));
  }
};

// A bf16 is the upper half of an fp32, so a shift and a mask widen a pair with no shuffle.
struct Bf16Format : PlainFormat {
  static constexpr int kRun = 2;
  static constexpr int kParts = 2;
  static constexpr Index kVectorBytes = sizeof(simd::F32);
  static simd::F32 decode(const std::byte* vector, int part) {
    const auto pairs = simd::load<simd::U32>(vector);
    if (part == 0) return simd::bits_as<simd::F32>(pairs << 16);
    if constexpr (simd::kRegisters > 16) return simd::bits_as<simd::F32>(pairs & 0xffff0000);
    // There is no register for the mask. Shifting back as wider lanes keeps the compiler from making one.
    using U64 = std::uint64_t __attribute__((vector_size(sizeof(simd::U32))));
    return simd::bits_as<simd::F32>(simd::bits_as<U64>(pairs >> 16) << 16);
  }
};

#ifdef TEGULA_HAS_BF16
// Here each word of A is a pair of bf16 too.
struct Bf16DotFormat : F32Format {
  static constexpr int kRun = 2;
  static simd::F32 multiply_add(simd::F32 a, simd::F32 b, simd::F32 c) { return simd::dot_bf16_pairs(a, b, c); }
};
#endif

// The widest tile leaves registers for one row of B and a word of A. Narrower ones are taller, so that there are still
// enough independent sums to hide the latency of a multiply-add.
inline constexpr int kMostVectors = simd::kRegisters / 8;
inline constexpr int kMostRows = 8;
constexpr int most_rows(Index vectors) { return vectors == kMostVectors ? 6 : kMostRows; }

struct MicroTile {
  float* c;
  Index c_stride;
  const void* a;
  Index a_row_stride;  // in words
  Index a_col_stride;
  const void* b;
  Index b_stride_bytes;
  Index steps;
  tile::Update update;
  // Unless null, each step prefetches this many bytes past `ahead`, and then adds the stride. Any place will do.
  const void* ahead = nullptr;
  Index ahead_offset = 0;
  Index ahead_stride = 0;
};

template <class Vector, std::size_t Rows, std::size_t Vectors>
using Sums = std::array<std::array<Vector, Vectors>, Rows>;

// Adds the products of a column of A's words and a row of B, whose vectors `b_vector` gives by number.
template <class Format, class Vector, std::size_t Rows, std::size_t Vectors>
TEGULA_INLINE void add_outer_product(Sums<Vector, Rows, Vectors>& sums, const float* a, Index a_row_stride,
                                     auto b_vector) {
  const auto a_word = [&](std::size_t row) __attribute__((always_inline)) {
    return simd::bits_as<Vector>(simd::broadcast(simd::load<float>(a + static_cast<Index>(row) * a_row_stride)));
  };
  if constexpr (Vectors <= kMostVectors) {
    std::array<Vector, Vectors> b_row;
    TEGULA_UNROLL for (std::size_t vector = 0; vector < Vectors; ++vector) b_row[vector] = b_vector(vector);
    TEGULA_UNROLL for (std::size_t row = 0; row < Rows; ++row) {
      const Vector word = a_word(row);
      TEGULA_UNROLL for (std::size_t vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = Format::multiply_add(word, b_row[vector], sums[row][vector]);
      }
    }
  } else {
    // A flat tile has registers for the column, but not for the row.
    std::array<Vector, Rows> a_column;
    TEGULA_UNROLL for (std::size_t row = 0; row < Rows; ++row) a_column[row] = a_word(row);
    TEGULA_UNROLL for (std::size_t vector = 0; vector < Vectors; ++vector) {
      const Vector b = b_vector(vector);
      TEGULA_UNROLL for (std::size_t row = 0; row < Rows; ++row) {
        sums[row][vector] = Format::multiply_add(a_column[row], b, sums[row][vector]);
      }
    }
  }
}

// The loop of a micro-kernel, for those that start or end otherwise than the one below. It leaves C alone.
template <class Format, class Vector, std::size_t Rows, std::size_t Vectors>
TEGULA_INLINE void add_products(Sums<Vector, Rows, Vectors>& sums, const MicroTile& tile) {
  const auto* a = static_cast<const float*>(tile.a);
  const auto* b = static_cast<const std::byte*>(tile.b);
  const Index a_row_stride = tile.a_row_stride;
  const Index a_col_stride = tile.a_col_stride;
  const Index b_stride = tile.b_stride_bytes;
  const auto add_step = [&]() __attribute__((always_inline)) {
    TEGULA_UNROLL for (int part = 0; part < Format::kParts; ++part, a += a_col_stride) {
      add_outer_product<Format>(sums, a, a_row_stride, [&](Index vector) __attribute__((always_inline)) {
        return Format::decode(b + vector * Format::kVectorBytes, part);
      });
    }
    b += b_stride;
  };
  if (tile.ahead == nullptr) {
    for (Index step = tile.steps; step > 0; --step) add_step();
  } else {
    const Index ahead_stride = tile.ahead_stride;
    const void* const ahead = tile.ahead;
    for (Index step = tile.steps, offset = tile.ahead_offset; step > 0; --step, offset += ahead_stride) {
      simd::prefetch(ahead, offset);
      add_step();
    }
  }
}

template <class Format, int Rows, int Vectors>
void micro_kernel(const MicroTile& tile) {
  using simd::F32;
  Sums<F32, Rows, Vectors> sums{};
  add_products<Format>(sums, tile);

  float* c = tile.c;
  const Index c_stride = tile.c_stride;
  const tile::Update update = tile.update;
  const float* addend = update.addend != nullptr ? update.addend : c;
  TEGULA_UNROLL for (int row = 0; row < Rows; ++row, c += c_stride, addend += c_stride) {
    if (update.kind != tile::Update::overwrite) {
      const F32 keep = simd::broadcast(update.kind == tile::Update::add ? 1.0f : update.row_scales[row]);
      TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = simd::fma(simd::load(addend + vector * simd::kLanes), keep, sums[row][vector]);
      }
    }
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      simd::store(c + vector * simd::kLanes, sums[row][vector]);
    }
  }
}

using MicroKernel = void(const MicroTile&);

// A format whose sums are not plain fp32 specialises this with a kernel of its own.
template <class Format, int Rows, int Vectors>
inline constexpr MicroKernel* kKernel = micro_kernel<Format, Rows, Vectors>;

// Indexed by rows - 1.
template <class Format, int Vectors>
inline constexpr auto kKernelsOfWidth = []<int... Row>(std::integer_sequence<int, Row...>) {
  return std::array<MicroKernel*, kMostRows>{kKernel<Format, Row + 1, Vectors>...};
}(std::make_integer_sequence<int, most_rows(Vectors)>{});

// Indexed by vectors - 1, then by rows - 1.
template <class Format>
inline constexpr auto kKernels = []<int... Vector>(std::integer_sequence<int, Vector...>) {
  return std::array{kKernelsOfWidth<Format, Vector + 1>...};
}(std::make_integer_sequence<int, kMostVectors>{});

// The height of the next tile down a column. Two middling tiles are faster than a full one and a sliver.
constexpr Index next_height(Index rows_left, Index most) {
  return rows_left <= most ? rows_left : (rows_left < 2 * most ? ceil_div(rows_left, 2) : most);
}

}  // namespace tegula::TEGULA_ISA
