#include "sampling/distributions/variates.h"

#include <cmath>
#include <numbers>

namespace tegula {
namespace {

// From this mean on, Hormann's transformed rejection is valid, and faster than inversion.
constexpr double kLargeMean = 10;

// The logarithm of a Poisson probability. As in Loader's "Fast and accurate computation of binomial probabilities",
// the large terms cancel on paper, so a mean of 1e30 loses no more digits than one of 10.
double log_poisson(double k, double mean) {
  if (k < 16) {
    double factorial = 1;
    for (int factor = 2; factor <= k; ++factor) factorial *= factor;
    return k * std::log(mean) - mean - std::log(factorial);
  }
  const double inverse_square = 1 / (k * k);
  const double stirling = (1.0 / 12 - (1.0 / 360 - inverse_square / 1260) * inverse_square) / k;
  return (k - mean) - k * std::log1p((k - mean) / mean) - 0.5 * std::log(2 * std::numbers::pi * k) - stirling;
}

// Walks up from 0, whose probability is `mass`. ratio(k) is that of k over that of k - 1.
template <class Ratio>
double invert(double uniform, double mass, Ratio ratio) {
  double k = 0;
  // If rounding leaves some of the uniform number over, the masses still fall to zero.
  while (uniform > mass && mass > 0) {
    uniform -= mass;
    mass *= ratio(++k);
  }
  return k;
}

// The hat of Hormann's PTRS and BTRS (1993).
struct Hat {
  double a, b, centre;
  double squeeze;  // below this height, the middle of the hat lies under the distribution
};

// accepts(k, height) decides what the squeeze does not.
template <class Accepts>
double reject(Uniforms& uniforms, const Hat& hat, Accepts accepts) {
  for (;;) {
    const double u = uniforms.next() - 0.5, v = uniforms.next(), edge = 0.5 - std::abs(u);
    const double k = std::floor((2 * hat.a / edge + hat.b) * u + hat.centre);
    if (edge >= 0.07 && v <= hat.squeeze) return k;
    if (k >= 0 && accepts(k, v / (hat.a / (edge * edge) + hat.b))) return k;
  }
}

// Marsaglia's polar method, which needs no cosine.
double normal_variate(Uniforms& uniforms) {
  for (;;) {
    const double x = 2 * uniforms.next() - 1, y = 2 * uniforms.next() - 1, square = x * x + y * y;
    if (square < 1) return x * std::sqrt(-2 * std::log(square) / square);
  }
}

}  // namespace

// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
GammaDraw gamma_variate(Uniforms& uniforms, double shape) {
  const double log_factor = shape < 1 ? std::log(uniforms.next()) / shape : 0;
  const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, c = 1 / std::sqrt(9 * d);
  for (;;) {
    const double x = normal_variate(uniforms), root = 1 + c * x;
    if (root <= 0) continue;
    const double v = root * root * root, u = uniforms.next(), square = x * x;
    if (u < 1 - 0.0331 * square * square || std::log(u) < 0.5 * square + d * (1 - v + std::log(v))) {
      return {d * v, log_factor};
    }
  }
}

double poisson_variate(Uniforms& uniforms, double mean) {
  if (mean < kLargeMean) return invert(uniforms.next(), std::exp(-mean), [&](double k) { return mean / k; });
  const double b = 0.931 + 2.53 * std::sqrt(mean);
  return reject(uniforms, {-0.059 + 0.02483 * b, b, mean + 0.43, 0.9277 - 3.6224 / (b - 2)},
                [&](double k, double height) {
                  return std::log(height * (1.1239 + 1.1328 / (b - 3.4))) <= log_poisson(k, mean);
                });
}

double binomial_variate(Uniforms& uniforms, double count, double chance) {
  if (chance > 0.5) return count - binomial_variate(uniforms, count, 1 - chance);
  const double mean = count * chance;
  if (mean < kLargeMean) {
    const double odds = chance / (1 - chance);
    const auto ratio = [&](double k) { return odds * (count + 1 - k) / k; };
    return std::fmin(count, invert(uniforms.next(), std::exp(count * std::log1p(-chance)), ratio));
  }
  const double deviation = std::sqrt(mean * (1 - chance)), b = 1.15 + 2.53 * deviation;
  // Up to a constant, the probability is that of k successes and count - k failures, each a Poisson count.
  const auto log_mass = [&](double k) { return log_poisson(k, mean) + log_poisson(count - k, count - mean); };
  return reject(
      uniforms, {-0.0873 + 0.0248 * b + 0.01 * chance, b, mean + 0.5, 0.92 - 4.2 / b}, [&](double k, double height) {
        return k <= count &&
               std::log(height * (2.83 + 5.1 / b) * deviation) <= log_mass(k) - log_mass(std::floor(mean + chance));
      });
}

}  // namespace tegula
