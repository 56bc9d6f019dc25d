#pragma once

// Angles are counted in half turns, where dropping whole turns is exact.

#include "special/formulas/fits.h"

namespace tegula::TEGULA_PLACE::formulas {

// sin(pi r), for r from -1/2 to 1/2.
TEGULA_FORMULA Value sin_pi_near(In r) { return r * fits::sine(r * r); }

TEGULA_FORMULA Value sin_pi(In x) {
  const Value whole = round(x);
  return parity(whole) * sin_pi_near(x - whole);
}

// An angle of pi (whole + rest). Only the parity of `whole` is kept.
struct HalfTurns {
  Value whole, rest;
};

// Payne and Hanek's reduction in floats. Each piece of 1/pi has 12 bits, so its product with half of x is exact.
template <class... Later>
TEGULA_FORMULA void add_half_turns(Pair& total, const Pair& x, float piece, Later... later) {
  for (int half = 0; half < 2; ++half) {
    const Value product = (half == 0 ? x.high : x.low) * piece;
    const Pair sum = exact_sum(total.high, product - 2.0f * round(product * 0.5f));
    total.high = sum.high - 2.0f * round(sum.high * 0.5f);
    total.low = total.low + sum.low;
  }
  if constexpr (sizeof...(later) > 0) add_half_turns(total, x, later...);
}

TEGULA_LONG_FORMULA HalfTurns half_turns_of_large(In x) {
  // Scaled by 2^-48, against the pieces, which would otherwise underflow.
  Pair total{filled(x, 0), filled(x, 0)};
  add_half_turns(total, split(x * 0x1p-48f), TEGULA_PIECES_OF_INVERSE_PI);
  const Value whole = round(total.high);
  return {whole, total.high - whole + total.low};
}

TEGULA_FORMULA HalfTurns half_turns(In x) {
  // Cody and Waite's: the first three pieces of pi have 11 bits.
  const Value whole = round(x * (1 / kPi));
  const Value rest =
      fma(whole, -fits::kPi3, fma(whole, -fits::kPi2, fma(whole, -fits::kPi1, fma(whole, -fits::kPi0, x))));
  const Mask is_large = abs(x) > 0x1p14f;
  if (!any(is_large)) return {whole, rest * (1 / kPi)};
  const HalfTurns large = half_turns_of_large(x);
  return {select(is_large, large.whole, whole), select(is_large, large.rest, rest * (1 / kPi))};
}

TEGULA_FORMULA Value sin(In x) {
  const HalfTurns angle = half_turns(x);
  return select(abs(x) < 0x1p-12f, x, parity(angle.whole) * sin_pi_near(angle.rest));
}

TEGULA_FORMULA Value sinc(In x) { return select(abs(x) < 0x1p-14f, 1.0f, sin_pi(x) * (1 / kPi) / x); }

TEGULA_FORMULA Value spherical_bessel_j0(In x) {
  return select(abs(x) < 0x1p-12f, 1.0f, select(is_infinite(x), 0.0f, sin(x) / x));
}

}  // namespace tegula::TEGULA_PLACE::formulas
