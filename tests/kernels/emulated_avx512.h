#pragma once

// Lets the AVX-512 code run on an AVX2 CPU. TEGULA_EMULATE_AVX512 puts this before each source built for AVX-512.

// The compiler's own declarations come first, so that the macros below hide them.
#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mov.h>
#include <simde/x86/avx512/set1.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

// What SIMDe 0.7.4 lacks, or computes otherwise than the CPU does.
namespace tegula::TEGULA_ISA::emulated {

template <class Lane>
using Lanes = std::array<Lane, 16>;

template <class Lane, class Vector>
Lanes<Lane> lanes_of(Vector vector) {
  return __builtin_bit_cast(Lanes<Lane>, vector);
}

// Lane i is function(i) where the mask has bit i, and zero elsewhere.
template <class Vector, class Function>
Vector masked(unsigned mask, Function function) {
  Lanes<decltype(function(0))> lanes{};
  for (int lane = 0; lane < 16; ++lane) {
    if ((mask >> lane & 1) != 0) lanes[lane] = function(lane);
  }
  return __builtin_bit_cast(Vector, lanes);
}

template <class Vector, class Lane>
Vector load(unsigned mask, const void* source) {
  return masked<Vector>(mask, [&](int lane) {
    Lane value = 0;
    std::memcpy(&value, static_cast<const Lane*>(source) + lane, sizeof value);
    return value;
  });
}

template <class Lane, class Vector>
void store(void* destination, unsigned mask, Vector vector) {
  const Lanes<Lane> lanes = lanes_of<Lane>(vector);
  for (int lane = 0; lane < 16; ++lane) {
    if ((mask >> lane & 1) != 0) std::memcpy(static_cast<Lane*>(destination) + lane, &lanes[lane], sizeof(Lane));
  }
}

inline __m512 sqrt(unsigned mask, __m512 x) {
  return masked<__m512>(mask, [&](int lane) { return std::sqrt(x[lane]); });
}

// SIMDe multiplies by exp2(exponent), which overflows where the product does not.
inline __m512 scale(unsigned mask, __m512 x, __m512 exponent) {
  return masked<__m512>(mask, [&](int lane) {
    return static_cast<float>(x[lane] * std::exp2(static_cast<double>(std::floor(exponent[lane]))));
  });
}

inline __m512i widen(unsigned mask, __m256i x) {
  return masked<__m512i>(mask, [&](int lane) -> std::uint32_t { return lanes_of<std::uint16_t>(x)[lane]; });
}

inline __m256i narrow(unsigned mask, __m512i x) {
  return masked<__m256i>(mask, [&](int lane) { return static_cast<std::uint16_t>(lanes_of<std::uint32_t>(x)[lane]); });
}

inline __m512i from_i8(unsigned mask, __m128i x) {
  return masked<__m512i>(mask, [&](int lane) -> std::int32_t { return lanes_of<std::int8_t>(x)[lane]; });
}

inline __m128i to_i8(unsigned mask, __m512i x) {
  return masked<__m128i>(mask, [&](int lane) { return static_cast<std::int8_t>(lanes_of<std::int32_t>(x)[lane]); });
}

inline __m512 from_f16(unsigned mask, __m256i x) {
  return masked<__m512>(mask, [&](int lane) { return _cvtsh_ss(lanes_of<std::uint16_t>(x)[lane]); });
}

template <int Rounding>
__m256i to_f16(unsigned mask, __m512 x) {
  return masked<__m256i>(mask, [&](int lane) -> std::uint16_t { return _cvtss_sh(x[lane], Rounding); });
}

inline __m256i to_bf16(__m512 x) {
  return masked<__m256i>(0xffff, [&](int lane) -> std::uint16_t {
    const std::uint32_t bits = lanes_of<std::uint32_t>(x)[lane];
    if (std::isnan(x[lane])) return bits >> 16 | 0x40;
    if ((bits & 0x7f800000) == 0) return bits >> 16 & 0x8000;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  });
}

}  // namespace tegula::TEGULA_ISA::emulated

// NOLINTBEGIN(bugprone-reserved-identifier): these are the compiler's names
#undef _mm512_madd_epi16
#undef _mm512_maskz_cvtps_ph
#undef _mm512_maskz_scalef_ps
#define _mm256_mask_storeu_epi16 emulated::store<std::uint16_t>
#define _mm256_maskz_loadu_epi16 emulated::load<__m256i, std::uint16_t>
#define _mm512_cvtneps_pbh emulated::to_bf16
#define _mm512_madd_epi16 simde_mm512_madd_epi16  // SIMDe's own alias asks for four arguments
#define _mm512_mask_storeu_ps emulated::store<float>
#define _mm512_maskz_cvtepi32_epi16 emulated::narrow
#define _mm512_maskz_cvtepi32_epi8 emulated::to_i8
#define _mm512_maskz_cvtepi8_epi32 emulated::from_i8
#define _mm512_maskz_cvtepu16_epi32 emulated::widen
#define _mm512_maskz_cvtph_ps emulated::from_f16
#define _mm512_maskz_cvtps_ph(mask, x, rounding) emulated::to_f16<rounding>(mask, x)
#define _mm512_maskz_loadu_ps emulated::load<__m512, float>
#define _mm512_maskz_scalef_ps emulated::scale
#define _mm512_maskz_sqrt_ps emulated::sqrt
// NOLINTEND(bugprone-reserved-identifier)
