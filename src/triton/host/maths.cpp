#include "triton/host/maths.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace tegula::triton {
namespace {

using std::numbers::inv_sqrtpi, std::numbers::pi, std::numbers::sqrt2;

double erfcx(double x) {
  if (x < 25) return std::exp(x * x) * std::erfc(x);
  // Here erfc is about to underflow, and its continued fraction needs few steps.
  double tail = x;
  for (int step = 12; step > 0; --step) tail = x + step / (2 * tail);
  return inv_sqrtpi / tail;
}

// Newton's method on log(erfc), which is concave, from a start beyond the root.
double erfcinv(double y) {
  if (!(y > 0 && y <= 1)) return y == 0 ? INFINITY : y > 1 && y <= 2 ? -erfcinv(2 - y) : NAN;
  double x = std::sqrt(-std::log(y));
  for (int step = 0; step < 8; ++step) x += (std::log(erfcx(x)) - x * x - std::log(y)) * erfcx(x) / (2 * inv_sqrtpi);
  return x;
}

double erfinv(double y) {
  if (!(std::abs(y) < 0.5)) return std::copysign(erfcinv(1 - std::abs(y)), y);
  double x = y;
  for (int step = 0; step < 6; ++step) x -= (std::erf(x) - y) * std::exp(x * x) / (2 * inv_sqrtpi);
  return x;
}

// The series has no cancellation, and overflows where the function does.
double bessel_i(int order, double x) {
  double term = order == 0 ? 1 : x / 2, sum = term;
  for (int k = 1; std::abs(term) > 0x1p-54 * std::abs(sum); ++k) sum += term *= x * x / (4.0 * k * (k + order));
  return std::isnan(x) ? x : sum;
}

// Whole turns are dropped first, exactly.
double sinpi(double x) {
  const double turn = std::remainder(x, 2);
  return std::sin(pi * (std::abs(turn) > 0.5 ? std::copysign(1, turn) - turn : turn));
}

std::uint32_t word(double x) { return static_cast<std::uint32_t>(static_cast<std::int64_t>(x)); }
std::uint64_t words(double low, double high) { return std::uint64_t{word(high)} << 32 | word(low); }
int small_integer(double x) { return static_cast<int>(std::clamp(x, -1e6, 1e6)); }

double reversed(std::uint32_t bits) {
  std::uint32_t result = 0;
  for (int bit = 0; bit < 32; ++bit) result |= (bits >> bit & 1) << (31 - bit);
  return result;
}

double permuted_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t picks) {
  std::uint32_t result = 0;
  for (int byte = 0; byte < 4; ++byte) {
    result |= static_cast<std::uint32_t>((std::uint64_t{high} << 32 | low) >> 8 * (picks >> 4 * byte & 7) & 255)
              << 8 * byte;
  }
  return result;
}

// clang-format off
#define TEGULA_MATHS(X) \
  X(exp, std::exp(x)) X(exp2, std::exp2(x)) X(exp10, std::pow(10, x)) X(expm1, std::expm1(x)) X(pow, std::pow(x, y)) \
  X(log, std::log(x)) X(log2, std::log2(x)) X(log10, std::log10(x)) X(log1p, std::log1p(x)) \
  X(sqrt, std::sqrt(x)) X(rsqrt, 1 / std::sqrt(x)) X(cbrt, std::cbrt(x)) X(rcbrt, 1 / std::cbrt(x)) X(rcp, 1 / x) \
  X(sin, std::sin(x)) X(cos, std::cos(x)) X(tan, std::tan(x)) X(sinpi, sinpi(x)) \
  X(cospi, sinpi(0.5 - std::abs(std::remainder(x, 2)))) \
  X(asin, std::asin(x)) X(acos, std::acos(x)) X(atan, std::atan(x)) X(atan2, std::atan2(x, y)) \
  X(sinh, std::sinh(x)) X(cosh, std::cosh(x)) X(tanh, std::tanh(x)) \
  X(asinh, std::asinh(x)) X(acosh, std::acosh(x)) X(atanh, std::atanh(x)) \
  X(erf, std::erf(x)) X(erfc, std::erfc(x)) X(erfcx, erfcx(x)) X(erfinv, erfinv(x)) X(erfcinv, erfcinv(x)) \
  X(normcdf, std::erfc(-x / sqrt2) / 2) X(normcdfinv, -sqrt2 * erfcinv(2 * x)) \
  X(tgamma, std::tgamma(x)) X(lgamma, [](double v) { int sign = 0; return lgamma_r(v, &sign); }(x)) \
  X(j0, j0(x)) X(j1, j1(x)) X(jn, jn(small_integer(x), y)) X(y0, y0(x)) X(y1, y1(x)) X(yn, yn(small_integer(x), y)) \
  X(cyl_bessel_i0, bessel_i(0, x)) X(cyl_bessel_i1, bessel_i(1, x)) \
  X(hypot, std::hypot(x, y)) X(rhypot, 1 / std::hypot(x, y)) \
  X(norm3d, std::hypot(std::hypot(x, y), z)) X(rnorm3d, 1 / std::hypot(std::hypot(x, y), z)) \
  X(norm4d, std::hypot(std::hypot(x, y), std::hypot(z, w))) X(rnorm4d, 1 / std::hypot(std::hypot(x, y), std::hypot(z, w))) \
  X(fma, std::fma(x, y, z)) X(fmod, std::fmod(x, y)) X(remainder, std::remainder(x, y)) X(fdim, std::fdim(x, y)) \
  X(round, std::round(x)) X(saturate, x > 0 ? std::min(x, 1.0) : 0) \
  X(ldexp, std::ldexp(x, small_integer(y))) X(logb, std::logb(x)) X(ilogb, std::ilogb(x)) \
  X(nextafter, std::nextafter(x, y)) X(nextafterf, std::nextafter(static_cast<float>(x), static_cast<float>(y))) \
  X(isinf, std::isinf(x)) X(isfinite, std::isfinite(x)) X(signbit, std::signbit(x)) \
  X(clz, std::countl_zero(word(x))) X(popc, std::popcount(word(x))) X(brev, reversed(word(x))) \
  X(ffs, word(x) == 0 ? 0 : std::countr_zero(word(x)) + 1) X(byte_perm, permuted_bytes(word(x), word(y), word(z))) \
  X(clzll, std::countl_zero(words(x, y))) X(popcll, std::popcount(words(x, y))) \
  X(ffsll, words(x, y) == 0 ? 0 : std::countr_zero(words(x, y)) + 1)
// clang-format on

#define TEGULA_NAME(name, ...) std::string_view(#name),
#define TEGULA_FUNCTION(name, ...)                                                     \
  +[]([[maybe_unused]] double x, [[maybe_unused]] double y, [[maybe_unused]] double z, \
      [[maybe_unused]] double w) -> double { return __VA_ARGS__; },
constexpr std::array kNames = {TEGULA_MATHS(TEGULA_NAME)};
constexpr std::array kFunctions = {TEGULA_MATHS(TEGULA_FUNCTION)};

}  // namespace

const MathsFunction* all_maths() { return kFunctions.data(); }

std::optional<int> find_maths(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  return found == kNames.end() ? std::nullopt : std::optional(static_cast<int>(found - kNames.begin()));
}

}  // namespace tegula::triton
