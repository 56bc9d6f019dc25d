#pragma once

// The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

#include "special/formulas/trigonometry.h"

namespace tegula::TEGULA_PLACE::formulas {

// gammaln(1 + x), for x from 0 to 2.
TEGULA_FORMULA Value gammaln1p(In x) { return x * (x - 1.0f) * fits::gammaln(x - 1.0f); }

// gammaln(x) less Stirling's formula, for x from 1 on.
TEGULA_FORMULA Value stirling_error(In x) {
  const Value t = 1.0f / x;
  return t * fits::stirling(t - 0.5f);
}

TEGULA_FORMULA Value gammaln(In x) {
  const Value size = abs(x), logarithm = log(size);
  const Value near = gammaln1p(select(size < 1.0f, size, size - 1.0f)) - select(size < 1.0f, logarithm, 0.0f);
  const Value far = fma(size - 0.5f, logarithm - 1.0f, stirling_error(size) + 0.418938533f);
  const Value positive = select(size < 3.0f, near, far);
  if (!any(x < 0.0f)) return select(is_infinite(x), kInfinity, positive);
  const Value sine = select(size < 0x1p-14f, size, abs(sin_pi(x)) * (1 / kPi));
  const Value negative = -(log(sine) + logarithm) - positive;
  return select(is_infinite(x) | ((x <= 0.0f) & is_whole(x)), kInfinity, select(x < 0.0f, negative, positive));
}

TEGULA_FORMULA Value digamma(In x) {
  // Above 2 it is about a logarithm. Below, its root is factored out, and below 1 it is a step down from there.
  const Value y = select(x < 0.0f, 1.0f - x, x), t = 1.0f / y;
  const Value offset = select(y < 1.0f, y, y - 1.0f);
  const Value near =
      (offset - fits::kDigammaRoot0 - fits::kDigammaRoot1) * fits::digamma(offset - 0.5f) - select(y < 1.0f, t, 0.0f);
  Value positive = select(y < 2.0f, near, log(y) - t * fits::digamma_far(t));
  if (!any(x < 0.0f)) return positive;
  const Value rest = x - round(x);
  const Value pole = sin_pi_near(0.5f - abs(rest)) * kPi / sin_pi_near(rest);
  return select(x < 0.0f, select(is_whole(x), kNan, positive - pole), positive);
}

// mantissa 2^exponent, for a factorial that would overflow where its product with zeta does not.
struct Factor {
  Value mantissa, exponent;
};

// factor q^-s. Taking out q's exponent leaves a small logarithm, whose error s then magnifies less.
TEGULA_FORMULA Value inverse_power(In q, In s, const Factor& factor) {
  const Value exponent = round(log(q) * kLog2E);
  const Pair coarse = exact_product(exponent, -at_most(s, 0x1p100f));
  const Value fine = log(scale(q, -exponent)) * -s;
  const Value whole = round(fma(fine, kLog2E, coarse.high));
  const Value rest = fma(coarse.high - whole + coarse.low, kLn2, fine);
  const Value total = whole + factor.exponent;
  const Value power = select(abs(total) < 250.0f, exp(rest), 1.0f) * factor.mantissa;
  return scale(power, at_least(at_most(total, 250), -250));
}

// factor zeta(s, q), for positive q: four terms, and then Euler and Maclaurin's sum, all relative to the first.
TEGULA_LONG_FORMULA Value hurwitz(In s, In q, const Factor& factor) {
  const Value step = at_most(1.0f / q, 0x1p100f), end = q + 4.0f, t = 1.0f / end;
  Value sum = filled(q, 1);
  for (int term = 1; term < 4; ++term) sum = sum + exp(-s * log1p(step * static_cast<float>(term)));
  const Value weight = exp(-s * log1p(step * 4.0f));
  // The ratios of successive B(2j) / (2j)!.
  Value bernoulli = 1.0f - (s + 5.0f) * t * (s + 6.0f) * t * (1.0f / 40);
  bernoulli = 1.0f - (s + 3.0f) * t * (s + 4.0f) * t * (1.0f / 42) * bernoulli;
  bernoulli = 1.0f - (s + 1.0f) * t * (s + 2.0f) * t * (1.0f / 60) * bernoulli;
  // In units of `end`, which for a large q must join the power before that underflows.
  const Value tail = 1.0f / (s - 1.0f) + t * fma(s * t, bernoulli * (1.0f / 12), 0.5f);
  const Value exponent = round(log(end) * kLog2E);
  const Value total = fma(sum, t, select(weight > 0.0f, weight * tail, 0.0f)) * scale(end, -exponent);
  return inverse_power(q, s, {factor.mantissa * total, factor.exponent + exponent});
}

// For a negative q, s is whole, and the terms before the pole are themselves a difference of two zetas.
TEGULA_FORMULA Value times_zeta(In s, In q, const Factor& factor) {
  const Mask is_negative = q < 0.0f;
  Value sum = hurwitz(s, select(is_negative, q - floor(q), q), factor);
  if (any(is_negative)) {
    const Value gap = -floor(-q) - q, sign = parity(s);
    const Value poles = select((gap == 0.5f) & (sign < 0.0f), 0.0f, fma(sign, hurwitz(s, gap, factor), sum));
    const Value total = poles - sign * hurwitz(s, 1.0f - q, factor);
    // Where they overflow, the nearer pole decides.
    const Value decided = select(is_nan(total), select(gap < 0.5f, sign, 1.0f) * kInfinity, total);
    sum = select(is_negative, select(is_whole(s), decided, kNan), sum);
  }
  return select((q <= 0.0f) & is_whole(q), kInfinity, select(q < kInfinity, sum, kNan));
}

TEGULA_FORMULA Value zeta(In s, In q) {
  const Value sum = times_zeta(at_most(s, 0x1p100f), q, {filled(s, 1), filled(s, 0)});
  return select(s == 1.0f, kInfinity, select(s < 1.0f, kNan, sum));
}

inline constexpr float kHighestOrder = 170;  // whose factorial is the last that PyTorch's doubles hold

// For whole n from 1 on.
TEGULA_FORMULA Value polygamma(In x, In n) {
  const Value order = select(n <= kHighestOrder, n, kNan);
  Factor factorial{filled(x, 1), filled(x, 0)};
  for (int k = 2; any(order >= static_cast<float>(k)); ++k) {
    const Value product =
        select(order >= static_cast<float>(k), factorial.mantissa * static_cast<float>(k), factorial.mantissa);
    const Mask is_large = product > 0x1p16f;
    factorial = {select(is_large, product * 0x1p-16f, product), factorial.exponent + select(is_large, 16.0f, 0.0f)};
  }
  const Value result = -parity(order) * times_zeta(order + 1.0f, x, factorial);
  return select((order == 1.0f) & is_infinite(x), select(x > 0.0f, 0.0f, kNan), result);
}

}  // namespace tegula::TEGULA_PLACE::formulas
