#pragma once

#include "special/formulas/fits.h"

namespace tegula::TEGULA_PLACE::formulas {

TEGULA_FORMULA Value add(In a, In b) { return a + b; }
TEGULA_FORMULA Value mul(In a, In b) { return a * b; }
TEGULA_FORMULA Value rsqrt(In x) { return 1.0f / sqrt(x); }

TEGULA_FORMULA Value exp2(In x) {
  const Value limited = at_least(at_most(x, 129), -151), whole = round(limited);
  return scale(fma(limited - whole, fits::power_of_two_rest(limited - whole), 1.0f), whole);
}

TEGULA_FORMULA Value expm1(In x) { return select(abs(x) < 0.5f, x * fits::expm1(x), exp(x) - 1.0f); }

// The mantissa's root has an error of an ulp or two, and one step of Newton's halves that.
TEGULA_FORMULA Value cbrt(In x) {
  const Value exponent = round(log(abs(x)) * (kLog2E / 3));
  const Value mantissa = scale(x, -3.0f * exponent);
  const Value guess = exp(log(abs(mantissa)) * (1.0f / 3)) * select(x < 0.0f, -1.0f, 1.0f);
  const Value root = fma(mantissa / (guess * guess) - guess, 1.0f / 3, guess);
  return select((x == 0.0f) | is_infinite(x), x, scale(root, exponent));
}

TEGULA_FORMULA Value expit(In x) {
  const Value small = exp(-abs(x));
  return select(x < 0.0f, small, 1.0f) / (small + 1.0f);
}

// x is clamped to [eps, 1 - eps] through its distance from 1, which is exact.
TEGULA_FORMULA Value logit(In x, In eps) {
  const Mask is_low = x < eps, is_high = ~is_low & (1.0f - x < eps);
  const Value p = select(is_low | is_high, eps, x);
  const Value odds = select((p > 0.25f) & (p < 0.75f), log1p(fma(p, 2.0f, -1.0f) / (1.0f - p)), log(p / (1.0f - p)));
  return select(is_high, -odds, odds);
}

TEGULA_FORMULA Value entr(In x) { return select(x < 0.0f, -kInfinity, select(x == 0.0f, 0.0f, -x * log(x))); }

// Powers of two keep the squares in range.
TEGULA_FORMULA Value hypot(In a, In b) {
  const Value size = abs(a) + abs(b);
  const Value factor = select(size > 0x1p50f, 0x1p-80f, select(size < 0x1p-50f, 0x1p100f, 1.0f));
  const Value x = a * factor, y = b * factor;
  return select(is_infinite(a) | is_infinite(b), kInfinity, sqrt(fma(x, x, y * y)) / factor);
}

TEGULA_FORMULA Value logaddexp2(In a, In b) {
  const Value gap = select(a == b, 0.0f, abs(a - b));
  return fma(log1p(exp2(-gap)), kLog2E, select(a > b, a, b));
}

// erfcx(x), for x from 0 on.
TEGULA_FORMULA Value scaled_tail(In x) {
  const Value t = 2.0f / (x + 2.0f);
  return t * fits::erfcx(t - 0.5f);
}

TEGULA_FORMULA Value erfcx(In x) {
  Value tail = scaled_tail(abs(x));
  if (!any(x < 0.0f)) return tail;
  const Value limited = at_least(x, -10);
  return select(x < 0.0f, 2.0f * exp(exact_product(limited, limited)) - tail, tail);
}

TEGULA_FORMULA Value log_ndtr(In x) {
  const Value tail = 0.5f * scaled_tail(abs(x) * 0.707106781f), limited = at_most(x, 15);
  const Value lost = select(x < 0.0f, 0.0f, tail * exp(exact_product(limited, -0.5f * limited)));
  // One logarithm serves both sides. The right one is log1p(-lost).
  const Value kept = 1.0f - lost;
  return log(select(x < 0.0f, tail, kept)) + select(x < 0.0f, -0.5f * x * x, (1.0f - kept - lost) / kept);
}

}  // namespace tegula::TEGULA_PLACE::formulas
