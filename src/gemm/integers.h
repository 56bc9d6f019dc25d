#pragma once

// Exact products of two int8 operands.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "core/isa.h"
#include "gemm/recipe.h"

namespace tegula::TEGULA_ISA {

// No sum of this many products overflows 32 bits: each is at most 2^14.
inline constexpr Index kDeepestNarrowSum = (Index{1} << 17) - 1;

// The formats of words. `widen` makes a vector of them from neighbouring bytes. Sums wrap, so one that fits is right
// whatever happened on the way.

// Two values as 16-bit halves. The multiply-add of bytes that every AVX2 CPU has would saturate.
struct Int16Pairs {
  static constexpr int kRun = 2;
  static constexpr int kParts = 1;
  static constexpr Index kVectorBytes = sizeof(simd::U32);
  // What is added, modulo 256, to each byte of the first factor.
  static constexpr std::uint32_t kShift = 0;
  static simd::U32 widen(const void* bytes) { return simd::load_i8_pairs(bytes); }
  static simd::U32 decode(const std::byte* vector, int /*part*/) { return simd::load<simd::U32>(vector); }
  static simd::U32 multiply_add(simd::U32 a, simd::U32 b, simd::U32 c) { return simd::dot_i16_pairs(a, b, c); }
};

#ifdef TEGULA_MAY_HAVE_VNNI
// Four bytes. The instruction takes its first factor as unsigned, so that has 128 added, and 128 times the sum of the
// second is taken off again.
struct Int8Quads : Int16Pairs {
  static constexpr int kRun = 4;
  static constexpr std::uint32_t kShift = 0x80808080;
  static simd::U32 widen(const void* bytes) { return simd::load<simd::U32>(bytes); }
  static simd::U32 multiply_add(simd::U32 a, simd::U32 b, simd::U32 c) { return simd::dot_u8_i8_quads(a, b, c); }
};
#endif

// What the shift of the other factor adds to the products with these words.
template <class Format>
TEGULA_INLINE simd::U32 add_excess(simd::U32 words, simd::U32 excess) {
  return Format::multiply_add(simd::U32{} + Format::kShift, words, excess);
}

// Calls function(format), with the fastest that the CPU has.
template <class Function>
auto with_integer_format(Function function) {
#ifdef TEGULA_MAY_HAVE_VNNI
  if (has_vnni()) return function(Int8Quads{});
#endif
  return function(Int16Pairs{});
}

template <class Format>
[[gnu::noinline]] simd::U32 gather_words(const std::int8_t* row, Index stride, Range range) {
  std::array<std::int8_t, Format::kRun * simd::kLanes> bytes{};
  const Index count = std::min(std::ssize(bytes), range.size());
  if (stride == 1 && count > 0) {
    std::memcpy(bytes.data(), row + range.begin, count);
  } else {
    for (Index index = 0; index < count; ++index) bytes[index] = row[(range.begin + index) * stride];
  }
  return Format::widen(bytes.data());
}

// A vector of words along one row of a matrix, from column k on, with zeros past its end.
template <class Format>
TEGULA_INLINE simd::U32 words_along(const MatrixView matrix, Index row, Index k) {
  const auto* first = static_cast<const std::int8_t*>(matrix.data) + row * matrix.row_stride;
  if (matrix.col_stride != 1 || k + Index{Format::kRun} * simd::kLanes > matrix.cols) [[unlikely]] {
    return gather_words<Format>(first, matrix.col_stride, {k, matrix.cols});
  }
  return Format::widen(first + k);
}

Recipe integer_recipe(const gemm::Problem& problem);

// As finish_block, for a tile that holds int32 sums. If c is int32, they are stored as they are.
void finish_integers(const gemm::Problem& problem, const Tile& sums, Index row, Index col);

}  // namespace tegula::TEGULA_ISA
