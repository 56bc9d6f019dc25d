#pragma once

// value.h for a CPU: one vector register.

#include "simd/masks.h"
#include "simd/math.h"

#define TEGULA_FORMULA TEGULA_INLINE
#define TEGULA_LONG_FORMULA [[gnu::noinline]] inline

namespace tegula::TEGULA_ISA::formulas {

using Value = simd::F32;
using Mask = simd::I32;

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kFuses = true;
#else
inline constexpr bool kFuses = false;
#endif

using simd::abs, simd::exp, simd::log, simd::sqrt;

TEGULA_INLINE Value spread(float number) { return simd::broadcast(number); }
TEGULA_INLINE Value spread(Value x) { return x; }
TEGULA_INLINE Value filled(Value /*like*/, float number) { return spread(number); }

template <class B, class C>
TEGULA_INLINE Value fma(Value a, B b, C c) {
  return simd::fma(a, spread(b), spread(c));
}

template <class A, class B>
TEGULA_INLINE Value select(Mask mask, A a, B b) {
  return mask ? spread(a) : spread(b);
}

TEGULA_INLINE bool any(Mask mask) { return simd::any(mask); }

TEGULA_INLINE Value round(Value x) {
  return abs(x) < 0x1p23f ? simd::with_sign_of(x, (abs(x) + 0x1p23f) - 0x1p23f) : x;
}

TEGULA_INLINE Value scale(Value x, Value exponent) { return simd::times_power_of_two(x, exponent); }

}  // namespace tegula::TEGULA_ISA::formulas
