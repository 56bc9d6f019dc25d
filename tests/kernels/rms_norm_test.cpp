#include <cmath>
#include <numeric>

#include "fixtures.h"
#include "norm/rms_norm/kernel.h"
#include "reference.h"
#include "tensor.h"

namespace tegula::test {
namespace {

constexpr float kEps = 1e-3f;
constexpr float kWeightOffset = 0.5f;

std::vector<double> normalised(const Tensor& x, const Tensor& gate, const Tensor& weight) {
  const std::vector<double> gates = gate.values();
  const std::vector<double> weights = weight.values();
  std::vector<double> out = x.values();
  const Index length = x.row_length();
  for (Index first = 0; first < std::ssize(out); first += length) {
    double* row = &out[first];
    const double rms = std::sqrt(std::inner_product(row, row + length, row, 0.0) / static_cast<double>(length) + kEps);
    for (Index col = 0; col < length; ++col) {
      row[col] *= (weight ? kWeightOffset + weights[col] : 1) * (gate ? reference::silu(gates[first + col]) : 1) / rms;
    }
  }
  return out;
}

TEGULA_SUITE_ON_EACH_ISA(RmsNorm);

TEST_P(RmsNorm, MatchesTheReference) {
  for (const Shape& shape : {Shape{0, 4}, Shape{4, 0}, Shape{1}, Shape{3, 50, 7}, Shape{33, 531}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        const Tensor x = Tensor::random(shape, dtype, layout);
        const Tensor gate = layout == Layout::padded ? Tensor() : Tensor::random(shape, dtype, layout);
        const Tensor weight = layout == Layout::transposed ? Tensor() : Tensor::random({shape.back()}, dtype, layout);
        const Tensor out = Tensor::nans(shape, dtype);
        rms_norm({x, gate, weight, out, kEps, kWeightOffset});
        ASSERT_TRUE(is_close(out, normalised(x, gate, weight), 1e-6))
            << testing::PrintToString(shape) << ", " << dtype << ", " << layout;
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
