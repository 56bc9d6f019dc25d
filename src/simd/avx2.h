#pragma once

// AVX2 with FMA and F16C. Include simd/vector.h.

#include <immintrin.h>

#include "simd/types.h"

#define TEGULA_MAY_HAVE_VNNI

namespace tegula::TEGULA_ISA::simd {

inline constexpr int kRegisters = 16;

TEGULA_INLINE F32 broadcast(float value) { return _mm256_set1_ps(value); }
TEGULA_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
TEGULA_INLINE F32 sqrt(F32 x) { return _mm256_sqrt_ps(x); }
TEGULA_INLINE F32 min(F32 a, F32 b) { return _mm256_min_ps(a, b); }
TEGULA_INLINE F32 max(F32 a, F32 b) { return _mm256_max_ps(a, b); }

TEGULA_INLINE U32 widen(U16 x) { return bits_as<U32>(_mm256_cvtepu16_epi32(bits_as<__m128i>(x))); }

TEGULA_INLINE U16 narrow(U32 x) {
  const auto words = bits_as<__m256i>(x);
  return bits_as<U16>(_mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

TEGULA_INLINE F32 from_f16(U16 half) { return _mm256_cvtph_ps(bits_as<__m128i>(half)); }
TEGULA_INLINE U16 to_f16(F32 x) { return bits_as<U16>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

TEGULA_INLINE I32 load_i8(const void* source) { return bits_as<I32>(_mm256_cvtepi8_epi32(_mm_loadu_si64(source))); }
TEGULA_INLINE U32 load_i8_pairs(const void* source) {
  return bits_as<U32>(_mm256_cvtepi8_epi16(load<__m128i>(source)));
}

TEGULA_INLINE void store_i8(void* destination, I32 x) {
  const auto words = bits_as<__m256i>(x);
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  _mm_storeu_si64(destination, _mm_packs_epi16(halves, halves));
}

TEGULA_INLINE U32 dot_i16_pairs(U32 a, U32 b, U32 c) {
  return c + bits_as<U32>(_mm256_madd_epi16(bits_as<__m256i>(a), bits_as<__m256i>(b)));
}

TEGULA_INLINE U32 dot_u8_i8_quads(U32 a, U32 b, U32 c) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
  return c;
}

}  // namespace tegula::TEGULA_ISA::simd
