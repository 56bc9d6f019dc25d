#pragma once

#include <cstdint>

namespace tegula {

// What an operator may apply to its result before rounding it.
enum class Activation : std::uint8_t { none, relu, silu, gelu, gelu_tanh };

// gelu_tanh(x) = x sigmoid(slope (x + cubic x^3)), since (1 + tanh(y)) / 2 = sigmoid(2y).
inline constexpr float kGeluTanhSlope = 1.59576912f, kGeluTanhCubic = 0.044715f;

// The normal distribution's tail is exp(-x^2 / 2) times t times this polynomial in t = 1 / (1 + |x| / 4). Lowest first.
#define TEGULA_NORMAL_TAIL_COEFFICIENTS                                                                                \
  0.0997886509f, 0.0986628011f, 0.102731682f, 0.0368104279f, 0.192807868f, -0.193022639f, 0.285109341f, -0.147537306f, \
      0.0246491414f

}  // namespace tegula
