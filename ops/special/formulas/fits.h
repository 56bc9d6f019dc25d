#pragma once

// Written by scripts/fit_special.py. Each polynomial is the shortest within 1.5e-08.

#include "special/formulas/value.h"

// Times 2^48.
#define TEGULA_PIECES_OF_INVERSE_PI                                                                              \
  8.96102e+13f, -1.3929284e+10f, -5.7984e+05f, 3.4046875e+01f, -5.5389404e-03f, -1.1463999e-07f, 1.0832224e-11f, \
      -7.4891265e-17f, -3.62636e-21f, 3.5441943e-25f, 1.6307234e-29f, 2.429982e-33f, 9.927417e-38f

namespace tegula::TEGULA_PLACE::formulas::fits {

inline constexpr float kPi0 = 3.140625e+00f, kPi1 = 9.675026e-04f, kPi2 = 1.5099067e-07f, kPi3 = 5.126688e-12f;

// sin(pi r) / r, where x = r^2, on [0, 0.253]
TEGULA_FORMULA Value sine(In x) {
  return polynomial(x, 3.1415927e+00f, -5.1677094e+00f, 2.5500662e+00f, -5.982171e-01f, 7.750536e-02f);
}

// (2^x - 1) / x, on [-0.5, 0.5]
TEGULA_FORMULA Value power_of_two_rest(In x) {
  return polynomial(x, 6.931472e-01f, 2.402265e-01f, 5.550357e-02f, 9.618031e-03f, 1.3390867e-03f, 1.5469738e-04f);
}

// expm1(x) / x, on [-0.5, 0.5]
TEGULA_FORMULA Value expm1(In x) {
  return polynomial(x, 1.0e+00f, 5.0000006e-01f, 1.6666663e-01f, 4.166532e-02f, 8.333635e-03f, 1.3997325e-03f,
                    1.984117e-04f);
}

// erfcx(2 / x - 2) / x, on [0, 1], of x - 0.5
TEGULA_FORMULA Value erfcx(In x) {
  return polynomial(x, 5.1079136e-01f, 6.871606e-01f, 5.5894285e-01f, 1.4577518e-01f, -1.7202146e-01f, -1.0382089e-01f,
                    9.779273e-02f, 5.5307552e-02f, -7.621378e-02f, -1.9093847e-02f, 4.2353127e-02f);
}

// J0(r), where x = r^2, on [0, 4]
TEGULA_FORMULA Value j0(In x) {
  return polynomial(x, 1.0e+00f, -2.4999997e-01f, 1.5624936e-02f, -4.3396626e-04f, 6.754273e-06f, -6.2061126e-08f);
}

// I0(r), where x = r^2, on [0, 1]
TEGULA_FORMULA Value i0(In x) {
  return polynomial(x, 1.0e+00f, 2.5e-01f, 1.5625052e-02f, 4.3388116e-04f, 6.9511716e-06f);
}

// Y0(r) - 2 / pi log(r) J0(r), where x = r^2, on [0, 4]
TEGULA_FORMULA Value y0(In x) {
  return polynomial(x, -7.38043e-02f, 1.7760599e-01f, -1.6073892e-02f, 5.3852174e-04f, -9.455701e-06f, 9.472469e-08f);
}

// K0(r) + log(r) I0(r), where x = r^2, on [0, 1]
TEGULA_FORMULA Value k0(In x) {
  return polynomial(x, 1.1593152e-01f, 2.7898285e-01f, 2.524906e-02f, 8.4567314e-04f, 1.5326594e-05f);
}

// sqrt(r) times the modulus of J0 + iY0 at r = 1 / x, on [0, 0.5], of x - 0.25
TEGULA_FORMULA Value modulus0(In x) {
  return polynomial(x, 7.950219e-01f, -2.1246903e-02f, -3.144601e-02f, 3.1081686e-02f, -1.0965097e-02f, -2.5175963e-02f,
                    6.715803e-02f, -6.238175e-02f);
}

// r / pi times the phase of J0 + iY0 at r = 1 / x, less its limit, on [0, 0.5], of x - 0.25
TEGULA_FORMULA Value phase0(In x) {
  return polynomial(x, -3.8680036e-02f, 7.7497666e-03f, 8.52247e-03f, -1.679816e-02f, 1.4898549e-02f, 5.109086e-03f,
                    -5.7202097e-02f, 9.205619e-02f);
}

// K0(r) exp(r) sqrt(r), where r = 1 / x^2, on [0, 1], of x - 0.5
TEGULA_FORMULA Value k0_far(In x) {
  return polynomial(x, 1.2185954e+00f, -1.2428585e-01f, -7.575906e-02f, 6.6347e-02f, -1.8123912e-02f, -1.54791055e-02f,
                    2.4593294e-02f, -1.544789e-02f, -2.4476238e-03f, 1.4555597e-02f, -9.142703e-03f);
}

// (J1(r)) / r, where x = r^2, on [0, 4]
TEGULA_FORMULA Value j1(In x) {
  return polynomial(x, 5.0e-01f, -6.25e-02f, 2.6041628e-03f, -5.4249584e-05f, 6.763456e-07f, -5.2525726e-09f);
}

// (I1(r)) / r, where x = r^2, on [0, 1]
TEGULA_FORMULA Value i1(In x) { return polynomial(x, 5.0e-01f, 6.2500164e-02f, 2.6033209e-03f, 5.561558e-05f); }

// (Y1(r) - 2 / pi log(r) J1(r) + 2 / (pi r)) / r, where x = r^2, on [0, 4]
TEGULA_FORMULA Value y1(In x) {
  return polynomial(x, -1.960571e-01f, 5.4348685e-02f, -2.9552998e-03f, 7.16367e-05f, -9.897677e-07f, 8.277948e-09f);
}

// (K1(r) - log(r) I1(r) - 1 / r) / r, where x = r^2, on [0, 1]
TEGULA_FORMULA Value k1(In x) {
  return polynomial(x, -3.0796576e-01f, -8.537072e-02f, -4.642194e-03f, -1.1250494e-04f, -1.5947381e-06f);
}

// sqrt(r) times the modulus of J1 + iY1 at r = 1 / x, on [0, 0.5], of x - 0.25
TEGULA_FORMULA Value modulus1(In x) {
  return polynomial(x, 8.0673814e-01f, 6.746279e-02f, 1.1163832e-01f, -7.057788e-02f, 6.1762375e-03f, 6.1056536e-02f,
                    -1.2106988e-01f, 7.6440096e-02f, 1.1079263e-01f);
}

// r / pi times the phase of J1 + iY1 at r = 1 / x, less its limit, on [0, 0.5], of x - 0.25
TEGULA_FORMULA Value phase1(In x) {
  return polynomial(x, 1.1645124e-01f, -2.1117598e-02f, -2.7892916e-02f, 3.8309433e-02f, -1.99119e-02f, -2.4714101e-02f,
                    9.6867e-02f, -1.22240864e-01f);
}

// K1(r) exp(r) sqrt(r), where r = 1 / x^2, on [0, 1], of x - 0.5
TEGULA_FORMULA Value k1_far(In x) {
  return polynomial(x, 1.3631519e+00f, 4.1339895e-01f, 3.2433048e-01f, -1.3104972e-01f, 1.6489308e-02f, 3.1959478e-02f,
                    -3.6361903e-02f, 1.7969044e-02f, 6.930866e-03f, -1.9307816e-02f, 1.0035188e-02f);
}

// I0(8 sqrt(x)), on [0, 1]
TEGULA_FORMULA Value i0_wide(In x) {
  return polynomial(x, 1.0e+00f, 1.6000004e+01f, 6.399979e+01f, 1.1378199e+02f, 1.1373795e+02f, 7.3020004e+01f,
                    3.1772121e+01f, 1.1585832e+01f, 1.6366156e+00f, 1.0298021e+00f);
}

// I0(r) exp(-r) sqrt(r), where r = 8 / x, on [0, 1]
TEGULA_FORMULA Value i0_far(In x) {
  return polynomial(x, 3.989423e-01f, 6.233698e-03f, 4.359187e-04f, 6.598681e-05f, -3.3817703e-06f, 1.1839906e-05f);
}

inline constexpr float kTwoThirds0 = 6.666667e-01f, kTwoThirds1 = -1.9868216e-08f;

inline constexpr float kTwoThirdsOverPi0 = 2.1220659e-01f, kTwoThirdsOverPi1 = 3.5937973e-09f;

// Ai(x), on [-2, 1], of x + 0.5
TEGULA_FORMULA Value airy(In x) {
  return polynomial(x, 4.757281e-01f, -2.0408168e-01f, -1.18932e-01f, 9.6294895e-02f, -1.2051469e-02f, -8.3542075e-03f,
                    3.4110872e-03f, -1.8716748e-04f, -1.8011135e-04f, 4.8475067e-05f, -7.8939905e-07f, -1.8048539e-06f,
                    2.8169805e-07f);
}

// Ai(r) without its decay, where r = 1 / x^2, on [0, 1], of x - 0.5
TEGULA_FORMULA Value airy_right(In x) {
  return polynomial(x, 2.7873415e-01f, -1.8557148e-02f, -2.8777689e-02f, 2.196846e-03f, 2.378978e-02f, -1.3328471e-02f,
                    -1.644497e-02f, 2.2997145e-02f, 8.9772595e-03f, -3.05744e-02f, -4.8997754e-04f, 2.0398725e-02f);
}

// The modulus of Ai(-r) without its decay, where x = r^-1.5, on [0, 0.354], of x - 0.175
TEGULA_FORMULA Value airy_modulus(In x) {
  return polynomial(x, 5.629543e-01f, -1.3062004e-02f, -2.7332587e-02f, 3.953169e-02f, -2.2473212e-02f, -6.0561646e-02f,
                    2.6107156e-01f, -3.9068145e-01f);
}

// Its phase in half turns, less its limit, over x, on [0, 0.354], of x - 0.175
TEGULA_FORMULA Value airy_phase(In x) {
  return polynomial(x, -3.2165017e-02f, 9.847513e-03f, 1.4992663e-02f, -4.417084e-02f, 6.0313165e-02f, 1.6364831e-02f,
                    -4.564769e-01f, 1.1115798e+00f);
}

// gammaln(1 + x) / (x (x - 1)), on [0, 2], of x - 1
TEGULA_FORMULA Value gammaln(In x) {
  return polynomial(x, 4.2278433e-01f, -1.0031727e-01f, 3.296495e-02f, -1.2384976e-02f, 4.9994816e-03f, -2.1020565e-03f,
                    9.10502e-04f, -4.2558234e-04f, 1.9580645e-04f, -5.2408766e-05f, 2.0244064e-05f, -3.8738053e-05f,
                    1.9310315e-05f);
}

// The error of Stirling's formula at 1 / x, over x, on [0, 1], of x - 0.5
TEGULA_FORMULA Value stirling(In x) {
  return polynomial(x, 8.2681395e-02f, -2.4600497e-03f, -1.9406735e-03f, 8.073565e-04f, -1.5484467e-05f,
                    -2.1841182e-04f, 1.3711362e-04f);
}

inline constexpr float kDigammaRoot0 = 4.6163213e-01f, kDigammaRoot1 = 1.243815e-08f;

// digamma(1 + x) / (x - its root), on [0, 1], of x - 0.5
TEGULA_FORMULA Value digamma(In x) {
  return polynomial(x, 9.510559e-01f, -4.236275e-01f, 2.4054262e-01f, -1.4839879e-01f, 9.498208e-02f, -6.205707e-02f,
                    4.0879387e-02f, -2.5781048e-02f, 1.6980208e-02f, -1.6384022e-02f, 1.1118937e-02f);
}

// r (log(r) - digamma(r)), where r = 1 / x, on [0, 0.5]
TEGULA_FORMULA Value digamma_far(In x) {
  return polynomial(x, 5.0e-01f, 8.333318e-02f, 4.2449697e-06f, -8.371932e-03f, 1.1053304e-04f, 4.2281467e-03f,
                    -2.208438e-03f);
}

// 2 (atanh(s) - s) / s^3, where x = s^2, on [0, 0.292]
TEGULA_FORMULA Value atanh_rest(In x) {
  return polynomial(x, 6.666667e-01f, 3.999973e-01f, 2.8585714e-01f, 2.1942925e-01f, 2.0739873e-01f, 3.774901e-02f,
                    3.7125704e-01f);
}

// Temme's c0(x), on [-1, 1]
TEGULA_FORMULA Value temme0(In x) {
  return polynomial(x, -3.3333334e-01f, 8.3333306e-02f, -1.4814792e-02f, 1.1577945e-03f, 3.525742e-04f, -1.8015278e-04f,
                    3.959365e-05f, -3.1720322e-07f, -2.2836537e-06f);
}

// Temme's c1(x), on [-1, 1]
TEGULA_FORMULA Value temme1(In x) {
  return polynomial(x, -1.8518324e-03f, -3.471408e-03f, 2.6450097e-03f, -9.96788e-04f, 2.0787203e-04f, 1.2824998e-05f,
                    -2.1199234e-05f);
}

// Temme's c2(x), on [-1, 1]
TEGULA_FORMULA Value temme2(In x) {
  return polynomial(x, 4.1332957e-03f, -2.681538e-03f, 7.7734096e-04f, 3.276811e-06f, -1.2375727e-04f, 5.1277148e-05f);
}

// Temme's c3(x), on [-1, 1]
TEGULA_FORMULA Value temme3(In x) {
  return polynomial(x, 6.5655384e-04f, 2.3343966e-04f, -5.3242623e-04f, 2.5791852e-04f);
}

// Temme's c4(x), on [-1, 1]
TEGULA_FORMULA Value temme4(In x) { return polynomial(x, -9.7279967e-04f, 7.437731e-04f); }

}  // namespace tegula::TEGULA_PLACE::formulas::fits
