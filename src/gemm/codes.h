#pragma once

// The formats of quantised weights, whose layout is in quantised.h. `decode` gives code - zero / 16, exactly, for one
// of a step's kParts words of `a` and for a vector of the panel's columns, from `col` on. With SparesMultipliers it
// may take more instructions, but none that compete with the product.

#include "gemm/problem.h"
#include "gemm/quantised.h"
#include "tile/micro_kernel.h"

namespace tegula::TEGULA_ISA {

TEGULA_INLINE simd::U32 load_header(const std::byte* group, Index col) {
  return simd::load<simd::U32>(group + 4 * col);
}
TEGULA_INLINE simd::F32 scale_of(simd::U32 header) { return simd::bits_as<simd::F32>(header & 0xffffff00); }
// -zero / 16.
TEGULA_INLINE simd::F32 offset_of(simd::U32 header) {
  return __builtin_convertvector(simd::bits_as<simd::I32>(header & 0xff), simd::F32) * -0x1p-4f;
}

struct Int8Codes : PlainFormat {
  static constexpr int kParts = gemm::CodeLayout::kStep;
  static constexpr Index kStepBytes = gemm::CodeLayout::step_bytes(DType::i8);
  template <bool SparesMultipliers = false>
  TEGULA_INLINE static simd::F32 decode(const std::byte* step, Index col, int part, simd::F32 /*offset*/) {
    return __builtin_convertvector(simd::load_i8(step + part * gemm::CodeLayout::kWidth + col), simd::F32);
  }
};

// The offset could be applied once to a group's sum, but rounding errors would then grow with the codes and not with
// the weights, and an infinity in `a` would turn into NaN.
struct Int4Codes : PlainFormat {
  static constexpr int kParts = gemm::CodeLayout::kStep;
  static constexpr Index kStepBytes = gemm::CodeLayout::step_bytes(DType::i4);
  template <bool SparesMultipliers = false>
  TEGULA_INLINE static simd::F32 decode(const std::byte* step, Index col, int part, simd::F32 offset) {
    const auto to_float = [](simd::U32 x) { return __builtin_convertvector(simd::bits_as<simd::I32>(x), simd::F32); };
    const auto word = simd::load<simd::U32>(step + 4 * col);
    if (part >= kParts - 1) return to_float(word >> 28) + offset;
    if (part == 0 || SparesMultipliers) return to_float(word >> 4 * part & 15) + offset;
    // The code stays where it is, and the multiplication shifts it for nothing.
    return simd::fma(to_float(word & 15U << 4 * part), simd::broadcast(1.0f / static_cast<float>(1 << 4 * part)),
                     offset);
  }
};

#ifdef TEGULA_HAS_BF16
// For an `a` of bf16 pairs. The lower half of each decoded value is zero.
template <class Codes>
struct PairsOf {
  static constexpr int kParts = Codes::kParts / 2;
  static constexpr Index kStepBytes = Codes::kStepBytes;
  static constexpr auto multiply_add = Bf16DotFormat::multiply_add;
  template <bool SparesMultipliers = false>
  TEGULA_INLINE static simd::F32 decode(const std::byte* step, Index col, int part, simd::F32 offset) {
    const auto first = simd::bits_as<simd::U32>(Codes::template decode<SparesMultipliers>(step, col, 2 * part, offset));
    const auto second =
        simd::bits_as<simd::U32>(Codes::template decode<SparesMultipliers>(step, col, 2 * part + 1, offset));
    return simd::bits_as<simd::F32>(first >> 16 | second);
  }
};
#endif

// Adds one vector of each row of a group's sums, times its scale, to the rows of c.
template <std::size_t Rows, std::size_t Vectors>
TEGULA_INLINE void add_scaled(float* c, Index c_stride, const Sums<simd::F32, Rows, Vectors>& sums, Index vector,
                              simd::F32 scale, bool overwrites) {
  TEGULA_UNROLL for (std::size_t row = 0; row < Rows; ++row, c += c_stride) {
    simd::store(c, simd::fma(sums[row][vector], scale, overwrites ? simd::F32{} : simd::load(c)));
  }
}

inline gemm::CodeLayout code_layout(const gemm::Problem& problem) {
  return {problem.b.dtype, problem.packed_transposed ? problem.b.cols : problem.b.rows, problem.group_size};
}

}  // namespace tegula::TEGULA_ISA
