#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// Turns each pair (a, b) among a head's first R channels into (a cos - b sin, b cos + a sin), and copies the others.
struct RotaryParams {
  TensorView x;              // [B, S, H, D]
  TensorView cos;            // [B, P, R / 2]; a stride of 0 shares one table among the sequences
  TensorView sin;            // like cos
  TensorView positions;      // integers [B, S]. Without them, token s takes row s, and P >= S
  TensorView out;            // of x's shape and type
  bool interleaved = false;  // pair i is channels 2i and 2i + 1, in place of i and i + R / 2
};

TEGULA_API extern const Kernel<RotaryParams> apply_rotary;

}  // namespace tegula
