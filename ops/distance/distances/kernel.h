#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// The p-norm distance of each pair of rows i < j, in row-major order. p is positive and finite.
struct PairDistanceParams {
  TensorView x;  // [N, D]
  float p = 3;
  TensorView out;  // [N (N - 1) / 2]
};

// The gradient of x, given that of the p-norm distances between its rows and those of `others`. Where a distance or a
// difference is 0, so is its share.
struct DistanceGradientParams {
  TensorView x;          // [B, M, D]
  TensorView others;     // [B, N, D]
  TensorView distances;  // [B, M, N]; or a vector with the pairs i < j, if `others` is x
  TensorView gradients;  // like the distances
  float p = 2;
  TensorView out;  // [B, M, D]
};

TEGULA_API extern const Kernel<PairDistanceParams> pair_distances;
TEGULA_API extern const Kernel<DistanceGradientParams> distance_gradient;

}  // namespace tegula
