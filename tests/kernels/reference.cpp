#include "reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace tegula::test::reference {
namespace {

struct Format {
  int fraction_bits;
  int least_exponent;

  explicit Format(DType dtype)
      : fraction_bits(dtype == DType::f32 ? 23 : (dtype == DType::f16 ? 10 : 7)),
        least_exponent(dtype == DType::f16 ? -14 : -126) {}

  int exponent_of(double value) const {
    return std::max(static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52 & 0x7ff) - 1023, least_exponent);
  }
  int half_infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }
};

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52); }

}  // namespace

double from_half(DType dtype, std::uint16_t bits) {
  const Format format(dtype);
  const double sign = bits < 0x8000 ? 1 : -1;
  const int magnitude = bits & 0x7fff;
  if (magnitude > format.half_infinity()) return std::numeric_limits<double>::quiet_NaN();
  if (magnitude == format.half_infinity()) return sign * std::numeric_limits<double>::infinity();
  const int binade = std::max((magnitude >> format.fraction_bits) - 1, 0);
  const int units = magnitude - (binade << format.fraction_bits);
  return sign * units * power_of_two(binade + format.least_exponent - format.fraction_bits);
}

std::uint16_t to_half(DType dtype, double value) {
  if (std::isnan(value)) return 0x7fff;
  const Format format(dtype);
  const double magnitude = std::min(std::abs(value), 0x1p128);
  const auto units = static_cast<int>(std::nearbyint(magnitude / ulp(dtype, magnitude)));
  const int binade = format.exponent_of(magnitude) - format.least_exponent;
  return std::min((binade << format.fraction_bits) + units, format.half_infinity()) |
         (std::signbit(value) ? 0x8000 : 0);
}

double ulp(DType dtype, double value) {
  const Format format(dtype);
  return power_of_two(format.exponent_of(value) - format.fraction_bits);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double silu(double x) { return x * sigmoid(x); }
double silu_slope(double x) { return sigmoid(x) * (1 + x * sigmoid(-x)); }
double gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }

double gelu_tanh(double x) {
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::relu: return std::max(x, 0.0);
    case Activation::silu: return silu(x);
    case Activation::gelu: return gelu(x);
    case Activation::gelu_tanh: return gelu_tanh(x);
    default: return x;
  }
}

}  // namespace tegula::test::reference
