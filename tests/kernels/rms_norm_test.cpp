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

struct Gradients {
  std::vector<double> x;
  std::vector<double> gate;
  std::vector<double> weight;
};

// Adds up the Jacobian's entries one by one.
Gradients differentiated(const Tensor& x, const Tensor& gate, const Tensor& weight, const Tensor& d_out) {
  const std::vector<double> xs = x.values();
  const std::vector<double> gates = gate.values();
  const std::vector<double> weights = weight.values();
  const std::vector<double> seeds = d_out.values();
  const Index length = x.row_length();
  const auto count = static_cast<double>(length);
  Gradients exact{std::vector<double>(xs.size()), gates, std::vector<double>(length)};
  for (Index first = 0; first < std::ssize(xs); first += length) {
    const double rms = std::sqrt(std::inner_product(&xs[first], &xs[first] + length, &xs[first], 0.0) / count + kEps);
    for (Index at = first; at < first + length; ++at) {
      const double scale = kWeightOffset + weights[at - first];
      const double gated = seeds[at] * (gate ? reference::silu(gates[at]) : 1);
      exact.weight[at - first] += gated * xs[at] / rms;
      if (gate) exact.gate[at] = seeds[at] * reference::silu_slope(gates[at]) * scale * xs[at] / rms;
      for (Index other = first; other < first + length; ++other) {
        exact.x[other] += gated * scale * ((other == at ? 1 : 0) - xs[at] * xs[other] / (count * rms * rms)) / rms;
      }
    }
  }
  return exact;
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

TEST_P(RmsNorm, GradientsMatchTheReference) {
  for (const Shape& shape : {Shape{0, 4}, Shape{4, 0}, Shape{2, 1200, 7}, Shape{3, 131}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        SCOPED_TRACE(testing::Message() << testing::PrintToString(shape) << ", " << dtype << ", " << layout);
        const bool gated = layout != Layout::padded;
        const Tensor x = Tensor::random(shape, dtype, layout, 0.5, 1);
        const Tensor gate = gated ? Tensor::random(shape, dtype, layout) : Tensor();
        const Tensor weight = Tensor::random({shape.back()}, dtype, layout);
        const Tensor d_out = Tensor::random(shape, dtype);
        const Tensor d_x = Tensor::nans(shape, dtype, layout);
        const Tensor d_gate = gated ? Tensor::nans(shape, dtype) : Tensor();
        const Tensor d_weight = Tensor::nans({shape.back()}, dtype);
        rms_norm_backward({{x, gate, weight, d_out, kEps, kWeightOffset}, d_x, d_gate, d_weight});
        const Gradients exact = differentiated(x, gate, weight, d_out);
        ASSERT_TRUE(is_close(d_x, exact.x, 2e-6));
        ASSERT_TRUE(!gated || is_close(d_gate, exact.gate, 2e-6));
        ASSERT_TRUE(is_close(d_weight, exact.weight, product_tolerance(x.row_count())));
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
