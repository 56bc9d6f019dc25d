#pragma once

// The operators of Caffe2 that do arithmetic.

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// The share of rows whose label is among the top_k. Of equal scores the earlier ranks first, and NaN ranks nowhere.
struct AccuracyParams {
  TensorView predictions;  // [N, D]
  TensorView labels;       // [N], each in [0, D)
  Index top_k = 1;
  float* out = nullptr;
};

struct AffineChannelParams {
  TensorView x;      // [N, C, S]
  TensorView scale;  // [C]
  TensorView bias;   // [C]
  TensorView out;    // [N, C, S], contiguous
};

struct BatchMomentsParams {
  TensorView x;            // [N, C, S]
  TensorView mean;         // [C]
  TensorView mean_square;  // [C]
};

// trust / (|gradient| / |x| + decay + offset), or 1 if x is zero; then at most `highest`, and at least `lowest`.
struct LarsParams {
  TensorView x;         // [n]
  TensorView gradient;  // [n]
  TensorView decay;     // [1]
  TensorView trust;     // [1]
  TensorView highest;   // [1]
  double offset = 0;
  double lowest = 0;
  float* out = nullptr;
};

TEGULA_API extern const Kernel<AccuracyParams> top_k_accuracy;
TEGULA_API extern const Kernel<AffineChannelParams> affine_channel;
TEGULA_API extern const Kernel<BatchMomentsParams> batch_moments;
TEGULA_API extern const Kernel<LarsParams> lars;

}  // namespace tegula
