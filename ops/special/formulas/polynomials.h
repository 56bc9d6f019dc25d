#pragma once

// The orthogonal polynomials, by one recurrence. As in PyTorch, a degree loses its fraction, and a negative one gives
// 0.

#include "special/formulas/value.h"

namespace tegula::TEGULA_PLACE::formulas {

// P(k + 1) = slope x P(k) - memory P(k - 1)
struct Step {
  float slope, memory;
};

enum class Family : std::uint8_t { chebyshev, legendre, laguerre, hermite_h, hermite_he };

template <Family kFamily>
TEGULA_FORMULA Step step_from(float k) {
  if (kFamily == Family::chebyshev) return {2, 1};
  if (kFamily == Family::legendre) return {(2 * k + 1) / (k + 1), k / (k + 1)};
  if (kFamily == Family::laguerre) return {-1 / (k + 1), k / (k + 1)};
  return kFamily == Family::hermite_h ? Step{2, 2 * k} : Step{1, k};
}

// Near the end of the interval the plain recurrence's error grows as n^2. There this carries P(k) - P(k - 1) in place
// of -P(k - 1), as Reinsch did, and `x` is the distance from that end. `first` is P(1), less 1 if so.
template <Family kFamily>
TEGULA_FORMULA Value recur(In x, In degree, const Mask& is_near_end, In first) {
  Value current = select(is_near_end, first + 1.0f, first), carried = select(is_near_end, first, -1.0f);
  Value result = select(degree >= 1.0f, current, 1.0f);
  for (int k = 1; any(degree >= static_cast<float>(k + 1)); ++k) {
    const Step step = step_from<kFamily>(static_cast<float>(k));
    const Value next = fma(x * step.slope, current, kFamily == Family::chebyshev ? carried : carried * step.memory);
    carried = select(is_near_end, next, -current);
    current = select(is_near_end, current + next, next);
    result = select(degree >= static_cast<float>(k + 1), current, result);
  }
  return result;
}

// Hermite's overflow beyond 128, as in PyTorch, and the others have no digit left at 2^20.
template <Family kFamily>
TEGULA_FORMULA Value of_degree(In x, In n, const Mask& is_near_end, In first) {
  constexpr float kTooHigh = (kFamily >= Family::hermite_h ? 128 : 1 << 20) + 1;
  const Value result = recur<kFamily>(x, select(n < kTooHigh, n, 0.0f), is_near_end, first);
  const Value limit = select(n < 3.0f, kInfinity, kNan);
  return select(n > -1.0f, select(n < kTooHigh, select(is_infinite(x) & (n >= 2.0f), limit, result), kNan), 0.0f);
}

// P(1) is slope x + offset. The left end is the right one's mirror image, and `inset` is |x| - 1.
template <Family kFamily>
TEGULA_FORMULA Value on_interval(In x, In inset, In n, float slope, float offset) {
  const Mask is_near_end = inset > -0.5f, is_mirrored = is_near_end & (x < 0.0f);
  const Value place = select(is_near_end, inset, x);
  const Value start = select(is_mirrored, slope - offset - 1, select(is_near_end, slope + offset - 1, offset));
  const Value result = of_degree<kFamily>(place, n, is_near_end, fma(place, slope, start));
  return select(is_mirrored & (n >= 1.0f), parity(floor(n)) * result, result);
}

TEGULA_LONG_FORMULA Value any_chebyshev(In x, In inset, In n, float slope, float offset) {
  return on_interval<Family::chebyshev>(x, inset, n, slope, offset);
}

TEGULA_FORMULA Value chebyshev(In x, In n, float slope, float offset) {
  return any_chebyshev(x, abs(x) - 1.0f, n, slope, offset);
}

TEGULA_FORMULA Value shifted_chebyshev(In x, In n, float slope, float offset) {
  return any_chebyshev(fma(x, 2.0f, -1.0f), 2.0f * select(x < 0.5f, -x, x - 1.0f), n, slope, offset);
}

TEGULA_FORMULA Value chebyshev_polynomial_t(In x, In n) { return chebyshev(x, n, 1, 0); }
TEGULA_FORMULA Value chebyshev_polynomial_u(In x, In n) { return chebyshev(x, n, 2, 0); }
TEGULA_FORMULA Value chebyshev_polynomial_v(In x, In n) { return chebyshev(x, n, 2, -1); }
TEGULA_FORMULA Value chebyshev_polynomial_w(In x, In n) { return chebyshev(x, n, 2, 1); }
TEGULA_FORMULA Value shifted_chebyshev_polynomial_t(In x, In n) { return shifted_chebyshev(x, n, 1, 0); }
TEGULA_FORMULA Value shifted_chebyshev_polynomial_u(In x, In n) { return shifted_chebyshev(x, n, 2, 0); }
TEGULA_FORMULA Value shifted_chebyshev_polynomial_v(In x, In n) { return shifted_chebyshev(x, n, 2, -1); }
TEGULA_FORMULA Value shifted_chebyshev_polynomial_w(In x, In n) { return shifted_chebyshev(x, n, 2, 1); }

TEGULA_FORMULA Value legendre_polynomial_p(In x, In n) {
  return on_interval<Family::legendre>(x, abs(x) - 1.0f, n, 1, 0);
}

TEGULA_FORMULA Mask everywhere(In like) { return filled(like, 0) == 0.0f; }

TEGULA_FORMULA Value laguerre_polynomial_l(In x, In n) { return of_degree<Family::laguerre>(x, n, everywhere(x), -x); }
TEGULA_FORMULA Value hermite_polynomial_h(In x, In n) {
  return of_degree<Family::hermite_h>(x, n, ~everywhere(x), x + x);
}
TEGULA_FORMULA Value hermite_polynomial_he(In x, In n) {
  return of_degree<Family::hermite_he>(x, n, ~everywhere(x), x);
}

}  // namespace tegula::TEGULA_PLACE::formulas
