#pragma once

// x86-64 as first defined: SSE2, with no fused multiply-add and no fp16 conversion. Include simd/vector.h.

#include <emmintrin.h>

#include "simd/types.h"

namespace tegula::TEGULA_ISA::simd {

inline constexpr int kRegisters = 16;

TEGULA_INLINE F32 broadcast(float value) { return _mm_set1_ps(value); }
TEGULA_INLINE F32 fma(F32 a, F32 b, F32 c) { return a * b + c; }
TEGULA_INLINE F32 sqrt(F32 x) { return _mm_sqrt_ps(x); }
TEGULA_INLINE F32 min(F32 a, F32 b) { return _mm_min_ps(a, b); }
TEGULA_INLINE F32 max(F32 a, F32 b) { return _mm_max_ps(a, b); }

TEGULA_INLINE U32 widen(U16 x) {
  return bits_as<U32>(_mm_unpacklo_epi16(_mm_cvtsi64_si128(bits_as<std::int64_t>(x)), _mm_setzero_si128()));
}

TEGULA_INLINE U16 narrow(U32 x) {
  // The only pack saturates signed values, so extend the sign first.
  const auto extended = bits_as<__m128i>(bits_as<I32>(x << 16) >> 16);
  return bits_as<U16>(_mm_cvtsi128_si64(_mm_packs_epi32(extended, extended)));
}

// Neither conversion forms an fp32 denormal, which a task would flush.
TEGULA_INLINE F32 from_f16(U16 half) {
  constexpr std::uint32_t kRebias = (127 - 15) << 23;
  const U32 bits = widen(half);
  const auto magnitude = bits_as<I32>(bits & 0x7fff);
  const U32 normal = ((bits & 0x7fff) << 13) + kRebias;
  const auto denormal = bits_as<U32>(__builtin_convertvector(magnitude, F32) * 0x1p-24f);
  const U32 value = magnitude < 0x400 ? denormal : (magnitude >= 0x7c00 ? normal + kRebias : normal);
  return bits_as<F32>(value | (bits & 0x8000) << 16);
}

TEGULA_INLINE U16 to_f16(F32 x) {
  constexpr std::uint32_t kRebias = (127 - 15) << 23;
  const U32 bits = bits_as<U32>(x) & 0x7fffffff;
  const auto magnitude = bits_as<F32>(bits);
  const U32 normal = (bits - kRebias + 0xfff + (bits >> 13 & 1)) >> 13;
  // Next to 0.5, floats are 2^-24 apart, as fp16's denormals are, so the addition does the rounding.
  const U32 denormal = bits_as<U32>(magnitude + 0.5f) - bits_as<std::uint32_t>(0.5f);
  const U32 huge = magnitude >= 0x1p16f ? U32{} + 0x7c00 : U32{} + 0x7e00;
  const U32 value = magnitude < 0x1p-14f ? denormal : (magnitude < 0x1p16f ? normal : huge);
  return narrow(value | (bits_as<U32>(x) >> 16 & 0x8000));
}

// Each byte is repeated until it fills its lane, and a shift then extends the sign.
TEGULA_INLINE I32 load_i8(const void* source) {
  const __m128i bytes = _mm_cvtsi32_si128(load<std::int32_t>(source));
  const __m128i halves = _mm_unpacklo_epi8(bytes, bytes);
  return bits_as<I32>(_mm_unpacklo_epi16(halves, halves)) >> 24;
}

TEGULA_INLINE U32 load_i8_pairs(const void* source) {
  const __m128i bytes = _mm_cvtsi64_si128(load<std::int64_t>(source));
  return bits_as<U32>(_mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8));
}

TEGULA_INLINE void store_i8(void* destination, I32 x) {
  const __m128i halves = _mm_packs_epi32(bits_as<__m128i>(x), bits_as<__m128i>(x));
  store(destination, _mm_cvtsi128_si32(_mm_packs_epi16(halves, halves)));
}

TEGULA_INLINE U32 dot_i16_pairs(U32 a, U32 b, U32 c) {
  return c + bits_as<U32>(_mm_madd_epi16(bits_as<__m128i>(a), bits_as<__m128i>(b)));
}

}  // namespace tegula::TEGULA_ISA::simd
