#pragma once

// AVX-512 F, BW, DQ and VL, and optionally BF16. Include simd/vector.h.

#include <immintrin.h>

#include "simd/types.h"

#define TEGULA_HAS_MASKS
#define TEGULA_MAY_HAVE_VNNI

namespace tegula::TEGULA_ISA::simd {

inline constexpr int kRegisters = 32;

// The unmasked intrinsics start from an undefined register, which GCC 12 reports as uninitialised. A full mask compiles
// to the same instruction.
inline constexpr std::uint16_t kAllLanes = 0xffff;

TEGULA_INLINE F32 broadcast(float value) { return _mm512_set1_ps(value); }
TEGULA_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
TEGULA_INLINE F32 sqrt(F32 x) { return _mm512_maskz_sqrt_ps(kAllLanes, x); }
TEGULA_INLINE F32 min(F32 a, F32 b) { return _mm512_maskz_min_ps(kAllLanes, a, b); }
TEGULA_INLINE F32 max(F32 a, F32 b) { return _mm512_maskz_max_ps(kAllLanes, a, b); }

TEGULA_INLINE U32 widen(U16 x) { return bits_as<U32>(_mm512_maskz_cvtepu16_epi32(kAllLanes, bits_as<__m256i>(x))); }
TEGULA_INLINE U16 narrow(U32 x) { return bits_as<U16>(_mm512_maskz_cvtepi32_epi16(kAllLanes, bits_as<__m512i>(x))); }

TEGULA_INLINE F32 from_f16(U16 half) { return _mm512_maskz_cvtph_ps(kAllLanes, bits_as<__m256i>(half)); }
TEGULA_INLINE U16 to_f16(F32 x) { return bits_as<U16>(_mm512_maskz_cvtps_ph(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT)); }

TEGULA_INLINE F32 times_power_of_two(F32 x, F32 exponent) { return _mm512_maskz_scalef_ps(kAllLanes, x, exponent); }

TEGULA_INLINE std::uint16_t first_lanes(Index count) { return static_cast<std::uint16_t>((1U << count) - 1); }

template <class Vector = F32>
TEGULA_INLINE Vector load_first(const void* source, Index count) {
  if constexpr (sizeof(Vector) == sizeof(U16)) {
    return bits_as<Vector>(_mm256_maskz_loadu_epi16(first_lanes(count), source));
  } else {
    return bits_as<Vector>(_mm512_maskz_loadu_ps(first_lanes(count), source));
  }
}

template <class Vector>
TEGULA_INLINE void store_first(void* destination, Vector vector, Index count) {
  if constexpr (sizeof(Vector) == sizeof(U16)) {
    _mm256_mask_storeu_epi16(destination, first_lanes(count), bits_as<__m256i>(vector));
  } else {
    _mm512_mask_storeu_ps(destination, first_lanes(count), bits_as<F32>(vector));
  }
}

TEGULA_INLINE I32 load_i8(const void* source) {
  return bits_as<I32>(_mm512_maskz_cvtepi8_epi32(kAllLanes, load<__m128i>(source)));
}
TEGULA_INLINE U32 load_i8_pairs(const void* source) {
  return bits_as<U32>(_mm512_cvtepi8_epi16(load<__m256i>(source)));
}
TEGULA_INLINE void store_i8(void* destination, I32 x) {
  store(destination, _mm512_maskz_cvtepi32_epi8(kAllLanes, bits_as<__m512i>(x)));
}

TEGULA_INLINE U32 dot_i16_pairs(U32 a, U32 b, U32 c) {
  return c + bits_as<U32>(_mm512_madd_epi16(bits_as<__m512i>(a), bits_as<__m512i>(b)));
}

TEGULA_INLINE U32 dot_u8_i8_quads(U32 a, U32 b, U32 c) {
#ifdef TEGULA_EMULATE_AVX512
  return bits_as<U32>(_mm512_dpbusd_epi32(bits_as<__m512i>(c), bits_as<__m512i>(a), bits_as<__m512i>(b)));
#else
  asm("vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#endif
}

#ifdef TEGULA_HAS_BF16

TEGULA_INLINE U16 to_bf16(F32 x) { return bits_as<U16>(_mm512_cvtneps_pbh(x)); }

// Each lane of a and b holds two bf16 values. Adds both products to that lane of c.
TEGULA_INLINE F32 dot_bf16_pairs(F32 a, F32 b, F32 c) {
  return _mm512_dpbf16_ps(c, bits_as<__m512bh>(a), bits_as<__m512bh>(b));
}

#endif

}  // namespace tegula::TEGULA_ISA::simd
