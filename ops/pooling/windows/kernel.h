#pragma once

// Operators that slide a window over each channel of each image on its own. Such a "plane" has three axes, of which
// the first may have size 1. Inputs are [planes, D, H W], and results are the same and contiguous.

#include <array>
#include <vector>

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

using Extent = std::array<Index, 3>;

// What one place of a result takes from one axis. Neither end of the span falls from one place to the next.
struct Taps {
  Range span;
  float first_weight = 1;
  float other_weight = 1;
};

// A weighted sum, whose weights are the products of one for each axis.
struct ResampleParams {
  TensorView x;
  Extent extent;
  std::array<std::vector<Taps>, 3> taps;
  TensorView out;
};

struct DepthwiseParams {
  TensorView x;
  Extent extent;
  TensorView weight;  // [C, the kernel's elements]; plane p has channel p % C
  TensorView bias{};  // [C]; optional
  Extent kernel, stride, padding, dilation;
  TensorView out;
  Extent out_extent;
};

// Graham's "Fractional max-pooling" (2014). The first of equal values wins, and NaN beats any number.
struct FractionalPoolParams {
  TensorView x;
  Extent extent;
  TensorView samples;  // in [0, 1]: [planes, 3] for D, H and W, or as in PyTorch [planes, 2] for W and H
  Extent kernel;
  TensorView out;
  TensorView indices;  // int64, within the plane
  Extent out_extent;
  const char* op;  // for errors
};

TEGULA_API extern const Kernel<ResampleParams> resample;
TEGULA_API extern const Kernel<DepthwiseParams> depthwise_conv;
TEGULA_API extern const Kernel<FractionalPoolParams> fractional_max_pool;

}  // namespace tegula
