#pragma once

// Near zero these are power series, with a logarithm for the second kind. Further out they are a modulus, and a phase
// or an exponential.

#include "special/formulas/trigonometry.h"

namespace tegula::TEGULA_PLACE::formulas {

inline constexpr float kBesselSeriesEnd = 2;

template <int kOrder>
TEGULA_FORMULA Value first_kind_near(In x) {
  return kOrder == 0 ? fits::j0(x * x) : x * fits::j1(x * x);
}

// The second kind lags the first by a quarter turn.
template <int kOrder, bool kIsSecondKind>
TEGULA_FORMULA Value bessel_far(In x) {
  const Value t = 1.0f / x, root = sqrt(x), centred = t - 0.25f;
  const HalfTurns angle = half_turns(x);
  const Value lag = t * (kOrder == 0 ? fits::phase0(centred) : fits::phase1(centred));
  const Value modulus = (kOrder == 0 ? fits::modulus0(centred) : fits::modulus1(centred)) / root;
  return parity(angle.whole) * modulus * sin_pi(angle.rest + (lag + (0.25f - 0.5f * (kOrder + kIsSecondKind))));
}

template <int kOrder>
TEGULA_FORMULA Value first_kind(In x) {
  const Mask is_near = abs(x) < kBesselSeriesEnd;
  if (!any(~is_near)) return first_kind_near<kOrder>(x);
  const Value far = bessel_far<kOrder, false>(abs(x));
  return select(is_near, first_kind_near<kOrder>(x), kOrder == 0 ? far : select(x < 0.0f, -far, far));
}

template <int kOrder>
TEGULA_FORMULA Value second_kind(In x) {
  Value far = bessel_far<kOrder, true>(x);
  const Mask is_near = x < kBesselSeriesEnd;
  if (!any(is_near)) return far;
  const Value regular = kOrder == 0 ? fits::y0(x * x) : x * fits::y1(x * x) - (2 / kPi) / x;
  return select(x == 0.0f, -kInfinity,
                select(is_near, fma(log(x) * (2 / kPi), first_kind_near<kOrder>(x), regular), far));
}

TEGULA_FORMULA Value bessel_j0(In x) { return first_kind<0>(x); }
TEGULA_FORMULA Value bessel_j1(In x) { return first_kind<1>(x); }
TEGULA_FORMULA Value bessel_y0(In x) { return second_kind<0>(x); }
TEGULA_FORMULA Value bessel_y1(In x) { return second_kind<1>(x); }

template <int kOrder, bool kIsScaled>
TEGULA_FORMULA Value modified_second_kind(In x) {
  const Value t = 1.0f / sqrt(x);
  const Value scaled = t * (kOrder == 0 ? fits::k0_far(t - 0.5f) : fits::k1_far(t - 0.5f));
  const Value factor = exp(kIsScaled ? x : -x);
  Value far = kIsScaled ? scaled : scaled * factor;
  if (!any(x < 1.0f)) return far;
  const Value square = x * x;
  const Value near = kOrder == 0 ? fits::k0(square) - log(x) * fits::i0(square)
                                 : fma(fma(log(x), fits::i1(square), fits::k1(square)), x, 1.0f / x);
  return select(x == 0.0f, kInfinity, select(x < 1.0f, kIsScaled ? near * factor : near, far));
}

TEGULA_FORMULA Value modified_bessel_k0(In x) { return modified_second_kind<0, false>(x); }
TEGULA_FORMULA Value modified_bessel_k1(In x) { return modified_second_kind<1, false>(x); }
TEGULA_FORMULA Value scaled_modified_bessel_k0(In x) { return modified_second_kind<0, true>(x); }
TEGULA_FORMULA Value scaled_modified_bessel_k1(In x) { return modified_second_kind<1, true>(x); }

// I0(x) exp(-x), for x from 0 on.
TEGULA_FORMULA Value scaled_i0(In x) {
  return select(x < 8.0f, fits::i0_wide(x * x * (1.0f / 64)) * exp(-x), fits::i0_far(8.0f / x) / sqrt(x));
}

// Kaiser's window at x from -1 to 1. As a ratio of scaled functions, no beta overflows it.
TEGULA_FORMULA Value kaiser(In x, In beta) {
  const Value size = abs(beta), height = sqrt((1.0f - x) * (1.0f + x));
  return scaled_i0(size * height) / scaled_i0(size) * exp(-size * (x * x) / (height + 1.0f));
}

// x^(3/2) (high + low), where `root` is x's.
TEGULA_FORMULA Pair times_three_halves(In x, In root, float high, float low) {
  const Pair square = exact_product(root, root), power = exact_product(x, root);
  const Value rest = fma((x - square.high - square.low) * 0.5f, root, power.low);
  const Pair product = exact_product(power.high, filled(x, high));
  return {product.high, fma(rest, high, fma(power.high, low, product.low))};
}

TEGULA_FORMULA Value airy_ai(In x) {
  // Beyond this the phase has no digits left.
  const Value size = at_most(abs(x), 0x1p60f), root = sqrt(size), t = 1.0f / root, envelope = 1.0f / sqrt(sqrt(abs(x)));
  Value result = fits::airy(x + 0.5f);
  if (any(x > 1.0f)) {
    const Pair decay = times_three_halves(size, root, -fits::kTwoThirds0, -fits::kTwoThirds1);
    result = select(x > 1.0f, envelope * fits::airy_right(t - 0.5f) * exp(decay), result);
  }
  if (any(x < -2.0f)) {
    const Pair turns = times_three_halves(size, root, fits::kTwoThirdsOverPi0, fits::kTwoThirdsOverPi1);
    const Value u = t * t * t;
    const Value phase =
        (turns.high - 2.0f * round(turns.high * 0.5f)) + (turns.low + fma(u, fits::airy_phase(u - 0.175f), 0.25f));
    result = select(x < -2.0f, envelope * fits::airy_modulus(u - 0.175f) * sin_pi(phase), result);
  }
  return select(is_infinite(x), kNan, select(x > 100.0f, 0.0f, result));
}

}  // namespace tegula::TEGULA_PLACE::formulas
