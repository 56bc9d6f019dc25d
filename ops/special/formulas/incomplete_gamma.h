#pragma once

// The regularised incomplete gamma functions P(a, x) and Q = 1 - P. Each method gives whichever is the smaller, to a
// fixed depth:
//   Temme's uniform expansion      a from 12 on, and x near it
//   P's power series               else, x below 1 or below a
//   Legendre's continued fraction  else
//   Q's own series                 a and x below 1, where Q may be far smaller than P

#include "special/formulas/elementary.h"
#include "special/formulas/gamma.h"

namespace tegula::TEGULA_PLACE::formulas {

// x / a - 1 - log(x / a), without cancellation.
TEGULA_FORMULA Value divergence(In a, In x) {
  const Value excess = (x - a) / a, s = excess / (excess + 2.0f);
  return select(abs(s) < 0.54f, s * (excess - s * s * fits::atanh_rest(s * s)), excess - log(x / a));
}

TEGULA_FORMULA Value lower_series(In a, In x) {
  Value sum = filled(a, 1);
  for (int term = 26; term > 0; --term) sum = fma(x / (a + static_cast<float>(term)), sum, 1.0f);
  return sum;
}

TEGULA_FORMULA Value upper_fraction(In a, In x) {
  const Value gap = x - a;
  Value tail = filled(a, 0);
  for (int level = 24; level > 0; --level) {
    const auto k = static_cast<float>(level);
    tail = (a - k) * k / (gap + (2 * k + 1) + tail);
  }
  return a / (gap + 1.0f + tail);
}

// `power` is log(x^a / gamma(1 + a)).
TEGULA_FORMULA Value upper_series(In a, In x, In power) {
  Value sum = filled(a, 0);
  for (int term = 11; term > 0; --term) {
    const auto k = static_cast<float>(term);
    sum = x * (1 / k) * (1.0f / (a + k) - sum);
  }
  return exp(power) * a * sum - expm1(power);
}

// Of Q where x is above a, and of P below, without its factor exp(-a divergence).
TEGULA_FORMULA Value temme(In a, In x, In divergence) {
  const Value sign = select(x < a, -1.0f, 1.0f), eta = sign * sqrt(2.0f * divergence), t = 1.0f / a;
  const Value sum =
      fma(fma(fma(fma(fits::temme4(eta), t, fits::temme3(eta)), t, fits::temme2(eta)), t, fits::temme1(eta)), t,
          fits::temme0(eta));
  return fma(sign * sum, 0.398942280f / sqrt(a), 0.5f * scaled_tail(sqrt(a * divergence)));
}

template <bool kIsUpper>
TEGULA_FORMULA Value incomplete_gamma(In a, In x) {
  const Value spread = divergence(a, x), decay = exp(-a * spread);
  const Mask is_uniform = (a >= 12.0f) & (spread < 0.5f), is_lower = (x < a) | (x < 1.0f);

  // x^a exp(-x) / gamma(1 + a)
  Value weight = decay * exp(-stirling_error(a)) * (0.398942280f / sqrt(a));
  Value power = filled(a, 0);
  if (any(a < 1.0f)) {
    power = fma(log(x), a, -gammaln1p(a));
    weight = select(a < 1.0f, exp(power) * exp(-x), weight);
  }

  Value part = filled(a, 0);
  if (any(~is_uniform & is_lower)) part = lower_series(a, x);
  if (any(~is_uniform & ~is_lower)) part = select(is_lower, part, upper_fraction(a, x));
  part = select(weight == 0.0f, 0.0f, weight * part);
  if (any(is_uniform)) part = select(is_uniform, decay * temme(a, x, spread), part);
  Value result = kIsUpper ? select(is_lower, 1.0f - part, part) : select(is_lower, part, 1.0f - part);
  if (kIsUpper && any((a < 1.0f) & is_lower)) result = select((a < 1.0f) & is_lower, upper_series(a, x, power), result);

  // In PyTorch's order, the later tests first.
  constexpr float kNone = kIsUpper ? 1 : 0, kAll = 1 - kNone;
  result =
      select(a == kInfinity, select(x == kInfinity, kNan, kNone), select(x == kInfinity, kAll, at_most(result, 1)));
  result = select(a == 0.0f, select(x > 0.0f, kAll, kNan), select(x == 0.0f, kNone, result));
  return select((a < 0.0f) | (x < 0.0f), kNan, result);
}

TEGULA_FORMULA Value gammainc(In a, In x) { return incomplete_gamma<false>(a, x); }
TEGULA_FORMULA Value gammaincc(In a, In x) { return incomplete_gamma<true>(a, x); }

}  // namespace tegula::TEGULA_PLACE::formulas
