#pragma once

// Formulas are written once, on `Value`: some lanes of fp32. A kernel includes cpu_value.h or ascend_value.h first,
// and each supplies:
//   + - * /, == < <= > >=     with a Value or a float. Comparisons give a `Mask`, which has & | ~
//   select(mask, a, b), any(mask), filled(like, number)
//   fma(a, b, c)              rounded once only if kFuses, so nothing else may depend on that
//   abs, exp, log, sqrt, round (to nearest even), scale(x, n) = x 2^n for whole n up to 252 in size
// There are no integers and no doubles. `any` only ever skips work, so a lane never depends on its neighbours.

#ifdef TEGULA_ISA
#define TEGULA_PLACE TEGULA_ISA
#else
#define TEGULA_PLACE npu
#endif

namespace tegula::TEGULA_PLACE::formulas {

using In = const Value&;

inline constexpr float kInfinity = __builtin_inff(), kNan = __builtin_nanf("");
inline constexpr float kPi = 3.14159265f, kLog2E = 1.44269504f, kLn2 = 0.693147181f;

// Lowest power first.
template <class... Higher>
TEGULA_FORMULA Value polynomial(In x, float lowest, float next, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return fma(x, next, lowest);
  } else {
    return fma(polynomial(x, next, higher...), x, lowest);
  }
}

TEGULA_FORMULA Mask is_nan(In x) { return ~(x <= kInfinity); }
TEGULA_FORMULA Mask is_infinite(In x) { return abs(x) == kInfinity; }
TEGULA_FORMULA Mask is_whole(In x) { return round(x) == x; }

// NaN stays.
TEGULA_FORMULA Value at_most(In x, float limit) { return select(x > limit, limit, x); }
TEGULA_FORMULA Value at_least(In x, float limit) { return select(x < limit, limit, x); }

TEGULA_FORMULA Value floor(In x) {
  const Value nearest = round(x);
  return select(nearest > x, nearest - 1.0f, nearest);
}

// (-1)^n
TEGULA_FORMULA Value parity(In n) { return 1.0f - 2.0f * abs(n - 2.0f * round(n * 0.5f)); }

TEGULA_FORMULA Value log1p(In x) {
  const Value rounded = x + 1.0f;
  return log(rounded) + (x - (rounded - 1.0f)) / rounded;
}

// A number with twice the digits.
struct Pair {
  Value high, low;
};

// Into halves of 12 bits, whose products are exact. Below 2^115.
TEGULA_FORMULA Pair split(In x) {
  const Value large = x * 4097.0f;
  const Value high = large - (large - x);
  return {high, x - high};
}

TEGULA_FORMULA Pair exact_product(In a, In b) {
  const Value product = a * b;
  if constexpr (kFuses) {
    return {product, fma(a, b, -product)};
  } else {
    const Pair x = split(a), y = split(b);
    return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
  }
}

TEGULA_FORMULA Pair exact_sum(In a, In b) {
  const Value sum = a + b, from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// For a low part below 2^-12.
TEGULA_FORMULA Value exp(const Pair& x) { return exp(x.high) * (x.low + 1.0f); }

}  // namespace tegula::TEGULA_PLACE::formulas
