#pragma once

#include "simd/math.h"

namespace tegula::TEGULA_ISA {

// What turns g + dt_bias into the logarithm of a decay, for one head.
struct GateActivation {
  float rate = 1;   // exp(a_log)
  float bound = 0;  // unless 0, the activation is a sigmoid

  struct Slopes {
    simd::F32 by_input;
    simd::F32 by_a_log;
  };

  TEGULA_INLINE simd::F32 operator()(simd::F32 x) const {
    return bound == 0 ? simd::softplus(x) * -rate : simd::sigmoid(x * rate) * bound;
  }

  TEGULA_INLINE Slopes slopes(simd::F32 x) const {
    if (bound == 0) return {simd::sigmoid(x) * -rate, (*this)(x)};
    const simd::F32 by_input = simd::sigmoid_and_slope(x * rate).slope * (rate * bound);
    return {by_input, by_input * x};
  }
};

}  // namespace tegula::TEGULA_ISA
