#include <numeric>

#include "convolution/causal_conv1d/kernel.h"
#include "fixtures.h"
#include "reference.h"
#include "tensor.h"

namespace tegula::test {
namespace {

constexpr Index kWidth = 4;
constexpr double kTolerance = 1e-6;

struct Expected {
  std::vector<double> out;
  std::vector<double> new_history;
};

Expected convolved(const Tensor& x, const Tensor& history, const Tensor& weight, const Tensor& bias) {
  const std::vector<double> inputs = x.values();
  const std::vector<double> past = history.values();
  const std::vector<double> weights = weight.values();
  const std::vector<double> offsets = bias.values();
  const Index tokens = x.sizes[2];
  const Index kept = history.sizes[2];
  Expected expected;
  for (Index line = 0; line < x.row_count(); ++line) {
    const Index channel = line % x.sizes[1];
    std::vector<double> joined(past.begin() + line * kept, past.begin() + (line + 1) * kept);
    joined.insert(joined.end(), inputs.begin() + line * tokens, inputs.begin() + (line + 1) * tokens);
    for (Index token = kept; token < kept + tokens; ++token) {
      double sum = offsets[channel];
      for (Index tap = 0; tap < kWidth; ++tap)
        sum += weights[channel * kWidth + tap] * joined[token - kWidth + 1 + tap];
      expected.out.push_back(reference::silu(sum));
    }
    expected.new_history.insert(expected.new_history.end(), joined.end() - kept, joined.end());
  }
  return expected;
}

struct Gradients {
  std::vector<double> x;
  std::vector<double> weight;
  std::vector<double> bias;
  std::vector<double> history;
};

Gradients differentiated(const Tensor& x, const Tensor& history, const Tensor& weight, const Tensor& bias,
                         const Tensor& d_out, const Tensor& d_new_history) {
  const std::vector<double> inputs = x.values();
  const std::vector<double> past = history.values();
  const std::vector<double> weights = weight.values();
  const std::vector<double> offsets = bias.values();
  const std::vector<double> seeds = d_out.values();
  const std::vector<double> last_seeds = d_new_history.values();
  const Index tokens = x.sizes[2];
  constexpr Index kKept = kWidth - 1;
  Gradients exact{{}, std::vector<double>(weights.size()), std::vector<double>(offsets.size()), {}};
  for (Index line = 0; line < x.row_count(); ++line) {
    const Index channel = line % x.sizes[1];
    const double* taps = &weights[channel * kWidth];
    std::vector<double> joined(past.begin() + line * kKept, past.begin() + (line + 1) * kKept);
    joined.insert(joined.end(), inputs.begin() + line * tokens, inputs.begin() + (line + 1) * tokens);
    std::vector<double> d_joined(tokens);
    d_joined.insert(d_joined.end(), last_seeds.begin() + line * kKept, last_seeds.begin() + (line + 1) * kKept);
    for (Index token = 0; token < tokens; ++token) {
      const double sum = std::inner_product(taps, taps + kWidth, &joined[token], offsets[channel]);
      const double d_sum = seeds[line * tokens + token] * reference::silu_slope(sum);
      exact.bias[channel] += d_sum;
      for (Index tap = 0; tap < kWidth; ++tap) {
        exact.weight[channel * kWidth + tap] += d_sum * joined[token + tap];
        d_joined[token + tap] += d_sum * taps[tap];
      }
    }
    exact.history.insert(exact.history.end(), d_joined.begin(), d_joined.begin() + kKept);
    exact.x.insert(exact.x.end(), d_joined.begin() + kKept, d_joined.end());
  }
  return exact;
}

TEGULA_SUITE_ON_EACH_ISA(CausalConv1d);

TEST_P(CausalConv1d, MatchesTheReference) {
  for (const Shape& shape : {Shape{2, 3, 0}, Shape{2, 300, 1}, Shape{1, 17, 2}, Shape{1, 37, 200}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        for (const bool in_place : {false, true}) {
          SCOPED_TRACE(testing::Message() << testing::PrintToString(shape) << ", " << dtype << ", " << layout);
          const Shape history_shape{shape[0], shape[1], in_place ? kWidth + 1 : kWidth - 1};
          const Tensor x = Tensor::random(shape, dtype, layout);
          const Tensor weight = Tensor::random({shape[1], kWidth}, dtype);
          const Tensor bias = Tensor::random({shape[1]});
          const Tensor history = Tensor::random(history_shape, dtype, layout);
          const Tensor new_history = in_place ? history : Tensor::nans(history_shape, dtype);
          const Tensor out = Tensor::nans(shape, dtype, layout);
          const Expected expected = convolved(x, history, weight, bias);
          causal_conv1d({x, weight, bias, {}, history, out, new_history, true});
          ASSERT_TRUE(is_close(out, expected.out, kTolerance));
          ASSERT_TRUE(is_close(new_history, expected.new_history, 0));
        }
      }
    }
  }
}

TEST_P(CausalConv1d, GradientsMatchTheReference) {
  for (const Shape& shape : {Shape{2, 3, 0}, Shape{0, 3, 2}, Shape{2, 150, 1}, Shape{3, 37, 90}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        SCOPED_TRACE(testing::Message() << testing::PrintToString(shape) << ", " << dtype << ", " << layout);
        const Shape history_shape{shape[0], shape[1], kWidth - 1};
        const Tensor x = Tensor::random(shape, dtype, layout);
        const Tensor weight = Tensor::random({shape[1], kWidth}, dtype);
        const Tensor bias = Tensor::random({shape[1]});
        const Tensor history = Tensor::random(history_shape, dtype, layout);
        const Tensor d_out = Tensor::random(shape, dtype);
        const Tensor d_new_history = Tensor::random(history_shape, dtype);
        const Tensor d_x = Tensor::nans(shape, dtype, layout);
        const Tensor d_weight = Tensor::nans({shape[1], kWidth}, dtype, layout);
        const Tensor d_bias = Tensor::nans({shape[1]});
        const Tensor d_history = Tensor::nans(history_shape, dtype);
        causal_conv1d_backward(
            {{x, weight, bias, {}, history, d_out, d_new_history, true}, d_x, d_weight, d_bias, d_history});
        const Gradients exact = differentiated(x, history, weight, bias, d_out, d_new_history);
        ASSERT_TRUE(is_close(d_x, exact.x, kTolerance));
        ASSERT_TRUE(is_close(d_history, exact.history, kTolerance));
        ASSERT_TRUE(is_close(d_weight, exact.weight, product_tolerance(shape[0] * shape[2])));
        ASSERT_TRUE(is_close(d_bias, exact.bias, product_tolerance(shape[0] * shape[2])));
      }
    }
  }
}

TEST_P(CausalConv1d, ATokenSeesOnlyItsOwnSequence) {
  Tensor x = Tensor::nans({1, 1, 6});
  Tensor weight = Tensor::nans({1, 3});
  Tensor seq_idx = Tensor::nans({1, 6}, DType::i32);
  x.assign({1, 2, 3, 4, 5, 6});
  weight.assign({100, 10, 1});
  seq_idx.assign({0, 0, 0, 1, 1, -1});
  const Tensor out = Tensor::nans({1, 1, 6});
  causal_conv1d({x, weight, {}, seq_idx, {}, out, {}});
  EXPECT_TRUE(is_close(out, {1, 12, 123, 4, 45, 0}, 0));

  // Here x serves as the gradient of the result too.
  const Tensor d_x = Tensor::nans({1, 1, 6});
  const Tensor d_weight = Tensor::nans({1, 3});
  causal_conv1d_backward({{x, weight, {}, seq_idx, {}, x, {}}, d_x, d_weight, {}, {}});
  EXPECT_TRUE(is_close(d_x, {321, 32, 3, 54, 5, 0}, 0));
  EXPECT_TRUE(is_close(d_weight, {3, 2 + 6 + 20, 1 + 4 + 9 + 16 + 25}, 0));
}

}  // namespace
}  // namespace tegula::test
