#pragma once

// The functions that are no single instruction. The result may be the operand, and the spare tiles are overwritten.

#include "core/activation.h"
#include "npu/math.h"
#include "npu/triton/tiles.h"

namespace tegula::npu::triton {

inline constexpr float kPi = 3.14159265f, kLn2 = 0.693147181f;

template <class X>
AICORE inline void to_whole(X to, X x, pto::RoundMode mode) {
  auto result = to.all(), source = x.all();
  pto::TCVT(result, source, mode);
  settle();
}

// clang-format off
template <class X> AICORE inline void floor(X to, X x) { to_whole(to, x, pto::RoundMode::CAST_FLOOR); }
template <class X> AICORE inline void ceil(X to, X x) { to_whole(to, x, pto::RoundMode::CAST_CEIL); }
template <class X> AICORE inline void trunc(X to, X x) { to_whole(to, x, pto::RoundMode::CAST_TRUNC); }
template <class X> AICORE inline void rint(X to, X x) { to_whole(to, x, pto::RoundMode::CAST_RINT); }
template <class X> AICORE inline void negate(X to, X x) { mul(to, x, -1); }
// clang-format on

// The nearest that a normal float and its reciprocal can both have.
template <class X>
AICORE inline void nearest_exponent(X to, X x) {
  minimum(to, x, 126);
  maximum(to, to, -126);
  rint(to, to);
}

// In place, by making the float's bits.
template <class X>
AICORE inline void two_to_the(X exponent) {
  add(exponent, exponent, 127);
  mul(exponent, exponent, 0x1p23f);
  convert(Tile<i32, X::kRows, X::kCols>{exponent.address}, exponent);
}

// These two are exact at powers of two, which the scales of quantisation rely on.
template <class X>
AICORE inline void exp2(X to, X x, X whole) {
  nearest_exponent(whole, x);
  sub(to, x, whole);
  mul(to, to, kLn2);
  exp(to, to);
  two_to_the(whole);
  mul(to, to, whole);
}

template <class X>
AICORE inline void log2(X to, X x, X whole, X scale) {
  log(whole, x);
  mul(whole, whole, 1 / kLn2);
  nearest_exponent(whole, whole);
  negate(scale, whole);
  two_to_the(scale);
  mul(to, x, scale);
  log(to, to);
  mul(to, to, 1 / kLn2);
  add(to, to, whole);
}

// The chip's own instruction has half the digits.
template <class X>
AICORE inline void rsqrt(X to, X x, X ones) {
  sqrt(to, x);
  fill(ones, 1);
  div(to, ones, to);
}

// Lambert's continued fraction, whose terms are all positive.
template <class X>
AICORE inline void tanh(X to, X x, X square, X tail) {
  constexpr int kDepth = 16;
  minimum(to, x, 9.1f);
  maximum(to, to, -9.1f);
  mul(square, to, to);
  fill(tail, 2 * kDepth + 1);
  for (int level = kDepth - 1; level >= 0; --level) {
    div(tail, square, tail);
    add(tail, tail, static_cast<float>(2 * level + 1));
  }
  div(to, to, tail);
}

// By the normal distribution's tail, so its error is relative to 1.
template <class X>
AICORE inline void erf(X to, X x, X t, X tail) {
  abs(tail, x);
  mul(tail, tail, 0.353553391f);
  add(tail, tail, 1);
  fill(t, 1);
  div(t, t, tail);
  times_polynomial(tail, t, TEGULA_NORMAL_TAIL_COEFFICIENTS);
  mul(t, x, x);
  negate(t, t);
  exp(t, t);
  mul(tail, tail, t);
  mul(tail, tail, -2);
  add(tail, tail, 1);
  // The sign.
  mul(to, x, 0x1p30f);
  minimum(to, to, 1);
  maximum(to, to, -1);
  mul(to, to, tail);
}

// sin(x + shift pi), for x up to 10^4 in size. The first two pieces of pi have 11 bits, so their products are exact.
template <class X>
AICORE inline void shifted_sine(X to, X x, float shift, X turns, X spare) {
  mul(turns, x, 1 / kPi);
  add(turns, turns, shift);
  rint(turns, turns);
  add(turns, turns, -shift);
  mul(spare, turns, -3.140625f);
  add(to, x, spare);
  mul(spare, turns, -9.675026e-04f);
  add(to, to, spare);
  mul(spare, turns, -1.5099580e-07f);
  add(to, to, spare);

  // An odd number of half turns changes the sign.
  add(turns, turns, shift);
  mul(turns, turns, 0.5f);
  floor(spare, turns);
  sub(turns, turns, spare);
  mul(turns, turns, -4);
  add(turns, turns, 1);
  mul(to, to, turns);

  mul(turns, to, to);
  times_polynomial(spare, turns, -1 / 6.0f, 1 / 120.0f, -1 / 5040.0f, 1 / 362880.0f, -1 / 39916800.0f,
                   1 / 6227020800.0f);
  mul(spare, spare, to);
  add(to, to, spare);
}

template <class X>
AICORE inline void sin(X to, X x, X spare, X other_spare) {
  shifted_sine(to, x, 0, spare, other_spare);
}

template <class X>
AICORE inline void cos(X to, X x, X spare, X other_spare) {
  shifted_sine(to, x, 0.5f, spare, other_spare);
}

}  // namespace tegula::npu::triton
