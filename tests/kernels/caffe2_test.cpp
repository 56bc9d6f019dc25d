#include "fixtures.h"
#include "statistics/caffe2/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Caffe2);

TEST_P(Caffe2, EachChannelIsScaledAndAveragedOnItsOwn) {
  constexpr Index kImages = 3, kChannels = 5;
  for (const Index pixels : {1, 67}) {
    for (const Layout layout : kLayouts) {
      SCOPED_TRACE(testing::Message() << pixels << " pixels, " << layout);
      const Tensor x = Tensor::random({kImages, kChannels, pixels}, DType::f16, layout);
      const Tensor scale = Tensor::random({kChannels}), bias = Tensor::random({kChannels}, DType::bf16);
      const std::vector<double> scales = scale.values(), biases = bias.values();
      std::vector<double> scaled, means(kChannels), mean_squares(kChannels);
      for (const double value : x.values()) {
        const Index channel = std::ssize(scaled) / pixels % kChannels;
        scaled.push_back(value * scales[channel] + biases[channel]);
        means[channel] += value / (kImages * pixels);
        mean_squares[channel] += value * value / (kImages * pixels);
      }
      const Tensor out = Tensor::nans({kImages, kChannels, pixels}, DType::f16);
      const Tensor mean = Tensor::nans({kChannels}), mean_square = Tensor::nans({kChannels});
      affine_channel({x, scale, bias, out});
      batch_moments({x, mean, mean_square});
      EXPECT_TRUE(is_close(out, scaled, 1e-6));
      EXPECT_TRUE(is_close(mean, means, 1e-6));
      EXPECT_TRUE(is_close(mean_square, mean_squares, 1e-6));
    }
  }
}

TEST_P(Caffe2, TheEarlierOfEqualScoresRanksFirst) {
  const Tensor scores = Tensor::of({1, 2, 2, 1, 2, 2}, {2, 3}), labels = Tensor::of({1, 2}, {2}, DType::i64);
  float share = 0;
  top_k_accuracy({scores, labels, 1, &share});
  EXPECT_EQ(share, 0.5f);
  top_k_accuracy({scores, labels, 2, &share});
  EXPECT_EQ(share, 1.0f);
}

TEST_P(Caffe2, LarsDividesTrustByTheRatioOfTheNorms) {
  const auto all = [](double value, Index count) { return Tensor::of(std::vector(count, value), {count}); };
  float rate = 0;
  lars({all(2, 67), all(-3, 67), all(0.25, 1), all(1, 1), all(9, 1), 0.25, 0, &rate});
  EXPECT_FLOAT_EQ(rate, 0.5f);
}

}  // namespace
}  // namespace tegula::test
