#pragma once

// Elementary functions. Bounds are in units in the last place (ulp) of the exact result, hold for every input, and are
// tested in tests/kernels/math_test.cpp. NaN gives NaN, and infinities give the function's limit. Denormal arguments
// and results are honoured unless the thread flushes them. scripts/fit_polynomials.py derives the coefficients.

#include <limits>

#include "core/activation.h"
#include "simd/vector.h"

namespace tegula::TEGULA_ISA::simd {

namespace detail {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// ln 2 in two parts. The first has nine significant bits, so its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375f;
inline constexpr float kLn2Low = -2.12194440e-4f;

// Lowest power first.
template <class... Higher>
TEGULA_INLINE F32 polynomial(F32 x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return broadcast(lowest);
  } else {
    return fma(polynomial(x, higher...), x, broadcast(lowest));
  }
}

inline constexpr float kLog2E = 0x1.715476p0f;
// Floats of this size have no fraction, so adding it rounds, and leaves the integer in the lowest bits.
inline constexpr float kRounder = 0x1.8p23f;

// exp(x) / 2^n, where n is x / ln 2 rounded.
TEGULA_INLINE F32 exp_mantissa(F32 x, F32 n) {
  const F32 r = fma(n, broadcast(-kLn2Low), fma(n, broadcast(-kLn2High), x));
  const F32 tail = polynomial(r, 0.49999994f, 0.166665196f, 0.0416683927f, 0.00836878084f, 0.00138144672f);
  return fma(r * r, tail, r) + 1.0f;
}

// For x in [-104, 89], beyond which the result is 0 or infinite anyway.
TEGULA_INLINE F32 exp_in_range(F32 x) {
  const F32 n = fma(x, broadcast(kLog2E), broadcast(kRounder)) - kRounder;
  return times_power_of_two(exp_mantissa(x, n), n);
}

// A denominator needs no denormals and may overflow a little early, so 2^n can be built by one shift.
TEGULA_INLINE F32 one_plus_exp(F32 x) {
  constexpr float kBiasedRounder = kRounder + 127;
  const F32 clamped = min(broadcast(89.0f), max(broadcast(-80.0f), x));
  const F32 biased = fma(clamped, broadcast(kLog2E), broadcast(kBiasedRounder));
  return fma(exp_mantissa(clamped, biased - kBiasedRounder), bits_as<F32>(bits_as<U32>(biased) << 23), broadcast(1.0f));
}

TEGULA_INLINE F32 exp_of_negative(F32 x) { return exp_in_range(max(broadcast(-104.0f), x)); }

}  // namespace detail

// 1.5 ulp.
TEGULA_INLINE F32 exp(F32 x) { return detail::exp_in_range(min(broadcast(89.0f), max(broadcast(-104.0f), x))); }

// 1.5 ulp. Zero gives -infinity, and a negative number NaN.
TEGULA_INLINE F32 log(F32 x) {
  using namespace detail;
  // x = 2^exponent (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  constexpr std::uint32_t kSqrtHalf = 0x3f3504f3;
  const I32 denormal = x < std::numeric_limits<float>::min();
  const U32 offset = bits_as<U32>(denormal ? x * 0x1p23f : x) - kSqrtHalf;
  const F32 exponent = __builtin_convertvector((bits_as<I32>(offset) >> 23) - (denormal & 23), F32);
  const F32 f = bits_as<F32>((offset & 0x7fffff) + kSqrtHalf) - 1.0f;

  // log(1 + f) = 2 atanh(s), whose leading term 2s equals f - sf.
  const F32 s = f / (f + 2.0f);
  const F32 z = s * s;
  const F32 small = fma(s, fma(z, polynomial(z, 0.666667759f, 0.399775416f, 0.29871729f), -f), exponent * kLn2Low);
  const F32 result = fma(exponent, broadcast(kLn2High), f + small);

  const F32 special = x == 0.0f ? broadcast(-kInfinity) : (x < 0.0f ? broadcast(__builtin_nanf("")) : x);
  return ((x > 0.0f) & (x < kInfinity)) ? result : special;
}

// 3 ulp.
TEGULA_INLINE F32 sigmoid(F32 x) {
  const F32 small = detail::exp_of_negative(-abs(x));
  return (x < 0.0f ? small : broadcast(1.0f)) / (small + 1.0f);
}

// 2 ulp.
TEGULA_INLINE F32 tanh(F32 x) {
  const F32 a = abs(x);
  const F32 z = a * a;
  const F32 tail = detail::polynomial(z, -0.333332807f, 0.133314416f, -0.0537397154f, 0.0206390861f, -0.0057049864f);
  return with_sign_of(x, a < 0.625f ? fma(a * z, tail, a) : 1.0f - 2.0f / (exp(a + a) + 1.0f));
}

// log(1 + exp(x)); 3 ulp.
TEGULA_INLINE F32 softplus(F32 x) {
  const F32 small = detail::exp_of_negative(-abs(x));
  const F32 rounded = small + 1.0f;
  return max(F32{}, x) + (log(rounded) + (small - (rounded - 1.0f)) / rounded);
}

// The next three are x times a probability, so -infinity gives NaN, as in PyTorch. Their error is within 5 ulp of x.
TEGULA_INLINE F32 silu(F32 x) { return x / detail::one_plus_exp(-x); }

TEGULA_INLINE F32 gelu(F32 x) {
  const F32 t = 1.0f / fma(abs(x), broadcast(0.25f), broadcast(1.0f));
  const F32 smooth = t * detail::polynomial(t, TEGULA_NORMAL_TAIL_COEFFICIENTS);
  const F32 tail = smooth * detail::exp_of_negative(x * x * -0.5f);
  return x * (x < 0.0f ? tail : 1.0f - tail);
}

TEGULA_INLINE F32 gelu_tanh(F32 x) {
  return x /
         detail::one_plus_exp(x * fma(x * x, broadcast(-kGeluTanhCubic * kGeluTanhSlope), broadcast(-kGeluTanhSlope)));
}

TEGULA_INLINE F32 activate(Activation activation, F32 x) {
  switch (activation) {
    case Activation::relu: return max(F32{}, x);
    case Activation::silu: return silu(x);
    case Activation::gelu: return gelu(x);
    case Activation::gelu_tanh: return gelu_tanh(x);
    default: return x;
  }
}

struct ValueAndSlope {
  F32 value;
  F32 slope;
};

// The slope is the product of sigmoid(x) and sigmoid(-x). The usual s (1 - s) loses every digit where s is nearly 1.
TEGULA_INLINE ValueAndSlope sigmoid_and_slope(F32 x) {
  const F32 small = detail::exp_of_negative(-abs(x));
  const F32 large = 1.0f / (small + 1.0f);
  return {x < 0.0f ? small * large : large, small * large * large};
}

// silu and its derivative, whose error is within 5 ulp of 1, from one exponential. Infinities give a slope of NaN, as
// in PyTorch.
TEGULA_INLINE ValueAndSlope silu_and_slope(F32 x) {
  const auto [value, slope] = sigmoid_and_slope(x);
  return {x * value, fma(slope, x, value)};
}

TEGULA_INLINE F32 silu_slope(F32 x) { return silu_and_slope(x).slope; }

}  // namespace tegula::TEGULA_ISA::simd
