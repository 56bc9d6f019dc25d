#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "fixtures.h"
#include "norm/fused_norm/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(FusedNorm);

constexpr float kEps = 1e-3f;

struct Problem {
  Tensor x;
  Tensor residual;
  Tensor weight;
  Tensor bias;
  Tensor total;
  bool centred;

  Problem(const Shape& shape, DType dtype, Layout layout, bool centred)
      : x(Tensor::random(shape, dtype, layout, 1, 3)),
        residual(Tensor::random(shape, dtype)),
        weight(Tensor::random({shape[1]}, dtype)),
        bias(centred ? Tensor::random({shape[1]}) : Tensor()),
        total(Tensor::nans(shape, dtype, layout)),
        centred(centred) {}

  FusedNormParams params() const { return {x, residual, weight, bias, {}, total, {}, {}, {}, kEps, 0, centred}; }

  std::vector<double> sums() const {
    std::vector<double> values = x.values();
    std::ranges::transform(values, residual.values(), values.begin(), std::plus());
    return values;
  }

  std::vector<double> normed() const {
    const Index length = x.row_length();
    const std::vector<double> weights = weight.values();
    const std::vector<double> biases = centred ? bias.values() : std::vector<double>(length);
    std::vector<double> values = sums();
    for (Index index = 0; index < x.row_count(); ++index) {
      const std::span row(values.data() + index * length, length);
      const double mean = centred ? std::accumulate(row.begin(), row.end(), 0.0) / length : 0;
      for (double& value : row) value -= mean;
      const double rms = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / length + kEps);
      for (Index col = 0; col < length; ++col) row[col] = row[col] / rms * weights[col] + biases[col];
    }
    return values;
  }
};

TEST_P(FusedNorm, MatchesTheReference) {
  for (const Shape& shape : {Shape{0, 4}, Shape{70, 15}, Shape{3, 64}, Shape{9, 3001}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        for (const bool centred : {false, true}) {
          SCOPED_TRACE(testing::Message() << shape[1] << ", " << dtype << ", " << layout << ", " << centred);
          const Problem problem(shape, dtype, layout, centred);
          const Tensor out = Tensor::nans(shape, dtype, layout);
          FusedNormParams params = problem.params();
          params.out = out;
          fused_norm(params);
          ASSERT_TRUE(is_close(problem.total, problem.sums(), 1e-6));
          ASSERT_TRUE(is_close(out, problem.normed(), 1e-5));
        }
      }
    }
  }
}

TEST_P(FusedNorm, CodesAreWithinHalfAStep) {
  constexpr Index kRows = 20;
  for (const Index length : {15, 64, 1001}) {
    for (const bool centred : {false, true}) {
      const Problem problem({kRows, length}, DType::bf16, Layout::padded, centred);
      std::vector<std::int8_t> codes(kRows * length);
      std::vector<float> scales(kRows);
      FusedNormParams params = problem.params();
      params.codes = TensorView::contiguous(codes.data(), DType::i8, {kRows, length});
      params.scales = TensorView::contiguous(scales.data(), DType::f32, {kRows});
      fused_norm(params);
      const std::vector<double> expected = problem.normed();
      for (Index at = 0; at < kRows * length; ++at) ASSERT_NEAR(codes[at], expected[at] / scales[at / length], 0.501);
    }
  }
}

}  // namespace
}  // namespace tegula::test
