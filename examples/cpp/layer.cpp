// Normalises two tokens and multiplies them by a weight, with no Python and no PyTorch.

#include <cstdio>
#include <vector>

#include "gemm/gemm.h"
#include "norm/rms_norm/kernel.h"

int main() {
  using tegula::DType, tegula::TensorView;
  std::vector<float> tokens{3, -3, 3, -3, 2, 2, 2, 2}, normed(8), weight{1, 2, 3, 4, 5, 6, 7, 8}, result(4);
  const TensorView x = TensorView::contiguous(tokens.data(), DType::f32, {2, 4});
  const TensorView h = TensorView::contiguous(normed.data(), DType::f32, {2, 4});
  const TensorView w = TensorView::contiguous(weight.data(), DType::f32, {2, 4});
  const TensorView y = TensorView::contiguous(result.data(), DType::f32, {2, 2});

  tegula::rms_norm({.x = x, .out = h, .eps = 0});
  tegula::gemm::run({.a = h.matrix(), .b = w.matrix().transposed(), .c = y.matrix()});

  for (const float value : result) std::printf("%g\n", value);
}
