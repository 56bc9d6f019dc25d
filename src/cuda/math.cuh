#pragma once

// Activations, good to a few units in the last place, and reductions within a warp.

#include <cmath>

#include "cuda/instructions.cuh"

namespace tegula::cuda {

TEGULA_DEVICE float sigmoid(float x) { return reciprocal(1 + expf(-x)); }
TEGULA_DEVICE float silu(float x) { return x * sigmoid(x); }
TEGULA_DEVICE float softplus(float x) { return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x))); }

TEGULA_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
TEGULA_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / kWarp); }

// Over each group of `Lanes` lanes that lie `Step` apart, both powers of two. All of a group get the same bits.
template <int Lanes = kWarp, int Step = 1>
TEGULA_DEVICE float lanes_sum(float value) {
  TEGULA_UNROLL
  for (int mask = Step; mask < Lanes * Step; mask *= 2) value += from_lane_xor(value, mask);
  return value;
}

// NaN is passed over.
template <int Lanes = kWarp, int Step = 1>
TEGULA_DEVICE float lanes_max(float value) {
  TEGULA_UNROLL
  for (int mask = Step; mask < Lanes * Step; mask *= 2) value = fmaxf(value, from_lane_xor(value, mask));
  return value;
}

}  // namespace tegula::cuda
