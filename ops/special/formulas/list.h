#pragma once

// Each formula, with the names of its operator's arguments.

#include <cstdint>

// clang-format off
#define TEGULA_FORMULAS(ONE, TWO)                                                                                    \
  ONE(exp) ONE(exp2) ONE(sqrt) ONE(rsqrt) ONE(cbrt) ONE(sin) ONE(sinc) ONE(expit) TWO(logit, eps)                    \
  TWO(add, other) TWO(mul, other) TWO(hypot, other) TWO(logaddexp2, other)                                           \
  ONE(entr) ONE(erfcx) ONE(log_ndtr) TWO(kaiser, beta)                                                               \
  ONE(airy_ai) ONE(bessel_j0) ONE(bessel_j1) ONE(bessel_y0) ONE(bessel_y1) ONE(spherical_bessel_j0)                  \
  ONE(modified_bessel_k0) ONE(modified_bessel_k1) ONE(scaled_modified_bessel_k0) ONE(scaled_modified_bessel_k1)      \
  ONE(gammaln) ONE(digamma) TWO(polygamma, n) TWO(zeta, other) TWO(gammainc, other) TWO(gammaincc, other)            \
  TWO(chebyshev_polynomial_t, n) TWO(chebyshev_polynomial_u, n) TWO(chebyshev_polynomial_v, n)                       \
  TWO(chebyshev_polynomial_w, n) TWO(shifted_chebyshev_polynomial_t, n) TWO(shifted_chebyshev_polynomial_u, n)       \
  TWO(shifted_chebyshev_polynomial_v, n) TWO(shifted_chebyshev_polynomial_w, n) TWO(hermite_polynomial_h, n)         \
  TWO(hermite_polynomial_he, n) TWO(laguerre_polynomial_l, n) TWO(legendre_polynomial_p, n)
// clang-format on

namespace tegula {

#define TEGULA_ONE(name) name,
#define TEGULA_TWO(name, second) name,
enum class Formula : std::uint8_t { TEGULA_FORMULAS(TEGULA_ONE, TEGULA_TWO) };
#undef TEGULA_ONE
#undef TEGULA_TWO

}  // namespace tegula
