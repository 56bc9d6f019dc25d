#pragma once

// Conversions of the narrow floats, and the functions that have vector code. The rest of libdevice is in host/maths.h.

#include "simd/math.h"
#include "triton/runtime/abi.h"
#include "triton/runtime/lanes.h"

namespace tegula::TEGULA_ISA::triton {

using ::tegula::triton::Scalar;

// NOLINTBEGIN(misc-redundant-expression): x != x tests for NaN

template <class X>
TEGULA_INLINE auto is_nan(X x) {
  return x != x;
}

// NOLINTEND(misc-redundant-expression)

template <class X>
TEGULA_INLINE X with_sign_of(X sign, X magnitude) {
  using Bits = std::make_unsigned_t<Integer<sizeof(Element<X>)>>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  return bits<Element<X>>((bits<Bits>(magnitude) & ~kSign) | (bits<Bits>(sign) & kSign));
}

template <class X>
TEGULA_INLINE X magnitude(X x) {
  return with_sign_of(X{}, x);
}

// To nearest even.
template <class X>
TEGULA_INLINE X rint(X x) {
  constexpr Element<X> kWhole = sizeof(Element<X>) == 4 ? 0x1p23 : 0x1p52;  // from which on floats have no fraction
  return magnitude(x) < kWhole ? with_sign_of(x, (magnitude(x) + kWhole) - kWhole) : x;
}
template <class X>
TEGULA_INLINE X floor(X x) {
  return rint(x) > x ? rint(x) - 1 : rint(x);
}
template <class X>
TEGULA_INLINE X ceil(X x) {
  return -floor(-x);
}
template <class X>
TEGULA_INLINE X trunc(X x) {
  return with_sign_of(x, floor(magnitude(x)));
}

// These give a number if there is one, and the next two NaN if there is one.
template <class X>
TEGULA_INLINE X larger_number(X a, X b) {
  return is_nan(b) ? a : larger(a, b);
}
template <class X>
TEGULA_INLINE X smaller_number(X a, X b) {
  return is_nan(b) ? a : smaller(a, b);
}
template <class X>
TEGULA_INLINE X larger_or_nan(X a, X b) {
  return is_nan(a) ? a : larger(a, b);
}
template <class X>
TEGULA_INLINE X smaller_or_nan(X a, X b) {
  return is_nan(a) ? a : smaller(a, b);
}

// Applies a function of simd, which takes whole vectors, to any width.
template <auto Function, class X, class... More>
TEGULA_INLINE auto on_vectors(X x, More... more) {
  return resize<kWidth<X>>(Function(resize<simd::kLanes>(x), resize<simd::kLanes>(more)...));
}

template <Scalar Format, class X>
TEGULA_INLINE Like<f32, X> decode(X x) {
  if constexpr (Format == Scalar::f16) {
    return on_vectors<simd::from_f16>(as_unsigned(x));
  } else if constexpr (Format == Scalar::bf16) {
    return on_vectors<simd::from_bf16>(as_unsigned(x));
  } else {
    using Halves = Like<i16, X>;
    const Halves code = convert<i16>(x);
    if constexpr (Format == Scalar::f8e5m2) return decode<Scalar::f16>(static_cast<Halves>(code << 8));
    // Its exponent has a bit less than f16's, and no infinity.
    const auto half = static_cast<Halves>((code << 7) & static_cast<i16>(0xbf80));
    return decode<Scalar::f16>(static_cast<Halves>((code & 0x7f) == 0x7f ? half | 0x7e00 : half)) * 256.0f;
  }
}

// To nearest even. The 8-bit types saturate, as on a GPU.
template <Scalar Format, class X>
TEGULA_INLINE auto encode(X x) {
  if constexpr (Format == Scalar::f16) {
    return bits<i16>(on_vectors<simd::to_f16>(x));
  } else if constexpr (Format == Scalar::bf16) {
    return bits<i16>(on_vectors<simd::to_bf16>(x));
  } else {
    constexpr bool kIsE4 = Format == Scalar::f8e4m3;
    const X size = smaller(magnitude(x), X{} + (kIsE4 ? 448.0f : 57344.0f));
    const X power = larger(bits<f32>(bits<i32>(size) & 0x7f800000), X{} + (kIsE4 ? 0x1p-6f : 0x1p-14f));
    const X step = power * (kIsE4 ? 0x1p-3f : 0x1p-2f);
    const auto half = convert<i32>(encode<Scalar::f16>(rint(size / step) * step * (kIsE4 ? 0x1p-8f : 1.0f)));
    const auto code = is_nan(x) ? half | 0x7f : half >> (kIsE4 ? 7 : 8);
    return convert<i8>((is_nan(x) ? code & 0x7f : code) | (bits<i32>(x) >> 24 & 0x80));
  }
}

// Turns the bits of x, rounded to nearest, into those of x rounded towards zero.
template <class Bits, class X>
TEGULA_INLINE Bits towards_zero(Bits nearest, X its_value, X x) {
  return nearest + convert<Element<Bits>>(truth(magnitude(its_value) > magnitude(x)));
}

namespace vectors {

using simd::exp, simd::fma, simd::log, simd::sqrt, simd::tanh;
using simd::F32;

TEGULA_INLINE F32 rsqrt(F32 x) { return 1.0f / sqrt(x); }

// Exact for integers.
TEGULA_INLINE F32 exp2(F32 x) {
  const F32 limited = simd::min(simd::broadcast(129), simd::max(simd::broadcast(-151), x));
  const F32 whole = simd::round(limited);
  return simd::times_power_of_two(simd::detail::exp_mantissa((limited - whole) * 0.693147181f, F32{}), whole);
}

// Exact for powers of two.
TEGULA_INLINE F32 log2(F32 x) {
  const F32 result = log(x) * simd::detail::kLog2E;
  return (bits<i32>(x) & 0x7fffff) == 0 ? rint(result) : result;
}

// Near zero by its series, and elsewhere by the normal distribution's tail, as in simd::gelu.
TEGULA_INLINE F32 erf(F32 x) {
  const F32 t = 1.0f / fma(simd::abs(x), simd::broadcast(0.353553391f), simd::broadcast(1));
  const F32 tail = t * simd::detail::polynomial(t, TEGULA_NORMAL_TAIL_COEFFICIENTS) * exp(-x * x);
  const F32 series = x * 1.12837917f *
                     simd::detail::polynomial(x * x, 1.0f, -1.0f / 3, 1.0f / 10, -1.0f / 42, 1.0f / 216, -1.0f / 1320,
                                              1.0f / 9360, -1.0f / 75600);
  return simd::abs(x) < 0.75f ? series : simd::with_sign_of(x, 1.0f - 2.0f * tail);
}

}  // namespace vectors

}  // namespace tegula::TEGULA_ISA::triton
