#pragma once

// Activations, in place. They are the formulas of simd/math.h, and overwrite the spare blocks that they are given.

#include "core/activation.h"
#include "npu/vector.h"

namespace tegula::npu {

// x *= sigmoid(gate), where `spare` may be the gate.
template <class B>
AICORE inline void times_sigmoid(B& x, const B& gate, B& spare) {
  mul(spare, gate, -1.0f);
  exp(spare, spare);
  add(spare, spare, 1.0f);
  div(x, x, spare);
}

template <class B>
AICORE inline void sigmoid(B& x, float scale, B& spare) {
  copy(spare, x);
  fill(x, scale);
  times_sigmoid(x, spare, spare);
}

template <class B>
AICORE inline void softplus(B& x, B& small, B& rounded, B& lost) {
  abs(small, x);
  mul(small, small, -1.0f);
  exp(small, small);
  add(rounded, small, 1.0f);
  add(lost, rounded, -1.0f);
  sub(lost, small, lost);
  div(lost, lost, rounded);
  log(rounded, rounded);
  add(rounded, rounded, lost);
  larger(x, x, 0.0f);
  add(x, x, rounded);
}

// Lowest power first, from the first power on.
template <class B, class... Higher>
AICORE inline void times_polynomial(B& to, const B& x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    mul(to, x, lowest);
  } else {
    times_polynomial(to, x, higher...);
    add(to, to, lowest);
    mul(to, to, x);
  }
}

template <class B>
AICORE inline void gelu(B& x, B& t, B& tail) {
  abs(tail, x);
  mul(tail, tail, 0.25f);
  add(tail, tail, 1.0f);
  fill(t.shaped(x.rows, x.cols), 1);
  div(t, t, tail);
  times_polynomial(tail, t, TEGULA_NORMAL_TAIL_COEFFICIENTS);
  mul(t, x, x);
  mul(t, t, -0.5f);
  exp(t, t);
  mul(tail, tail, t);

  mul(t, tail, -1.0f);
  add(t, t, 1.0f);
  keep_where(t, t, x, pto::CmpMode::GE);
  keep_where(tail, tail, x, pto::CmpMode::LT);
  add(t, t, tail);
  mul(x, x, t);
}

// silu, gelu or gelu_tanh.
template <class B>
AICORE inline void apply(Activation activation, B& x, B& spare, B& other_spare) {
  if (activation == Activation::gelu) return gelu(x, spare, other_spare);
  if (activation == Activation::silu) return times_sigmoid(x, x, spare);
  mul(spare, x, x);
  mul(spare, spare, kGeluTanhCubic * kGeluTanhSlope);
  add(spare, spare, kGeluTanhSlope);
  mul(spare, spare, x);
  times_sigmoid(x, spare, spare);
}

}  // namespace tegula::npu
