#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <stdexcept>

#include "fixtures.h"
#include "sampling/sample/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Sample);

struct Options {
  float uniform = 0.5f;
  float temperature = 1;
  Index top_k = 0;
  float top_p = 1;
  float min_p = 0;
};

Index draw(const Tensor& logits, Options options) {
  const auto one = [](void* value, DType dtype = DType::f32) { return TensorView::contiguous(value, dtype, {1}); };
  Index token = -1;
  sample({logits, one(&options.uniform), one(&options.temperature), one(&options.top_k, DType::i64),
          one(&options.top_p), one(&options.min_p), one(&token, DType::i64)});
  return token;
}

Index draw_by_sorting(const std::vector<double>& logits, const Options& options) {
  std::vector<double> ranked = logits;
  std::ranges::sort(ranked, std::greater());
  const auto mass_of = [&](double logit) { return std::exp((logit - ranked[0]) / options.temperature); };
  double cutoff = options.top_k > 0 && options.top_k < std::ssize(ranked) ? ranked[options.top_k - 1] : ranked.back();
  const auto is_kept = [&](double logit) { return logit >= cutoff; };
  // The first of `values` at which the kept mass passes this share of its total.
  const auto passing = [&](const std::vector<double>& values, double share) {
    double left = 0;
    for (const double logit : values) left += is_kept(logit) ? share * mass_of(logit) : 0;
    Index at = 0;
    for (; at + 1 < std::ssize(values); ++at) {
      left -= is_kept(values[at]) ? mass_of(values[at]) : 0;
      if (left < 0) break;
    }
    return at;
  };
  if (options.top_p < 1) cutoff = ranked[passing(ranked, options.top_p)];
  cutoff = std::max(cutoff, ranked[0] + options.temperature * std::log(static_cast<double>(options.min_p)));
  return passing(logits, options.uniform);
}

TEST_P(Sample, DrawsWhatSortingDoes) {
  for (const Index vocabulary : {1, 33, 512, 5003}) {
    for (const DType dtype : kFloatTypes) {
      const Tensor logits = Tensor::random({1, vocabulary}, dtype, Layout::contiguous, -8, 8);
      for (const Options& options : {Options{}, Options{0.31f, 0.7f, 20}, Options{0.93f, 2, 0, 0.77f},
                                     Options{0.11f, 1, 900, 0.9f, 0.2f}, Options{0.63f, 3, 0, 0.001f}}) {
        ASSERT_EQ(draw(logits, options), draw_by_sorting(logits.values(), options))
            << vocabulary << ", " << dtype << ", " << options.uniform;
      }
    }
  }
}

TEST_P(Sample, GreedyTakesTheFirstLargest) {
  const Tensor logits = Tensor::random({1, 9001}, DType::bf16, Layout::scattered, -3, -2);
  const std::vector<double> values = logits.values();
  EXPECT_EQ(draw(logits, {.temperature = 0}), std::ranges::max_element(values) - values.begin());
}

TEST_P(Sample, RefusesARowWithNoDistribution) {
  Tensor logits = Tensor::nans({1, 40});
  EXPECT_THROW(draw(logits, {}), std::invalid_argument);
  logits.assign(std::vector(40, -std::numeric_limits<double>::infinity()));
  EXPECT_THROW(draw(logits, {}), std::invalid_argument);
}

}  // namespace
}  // namespace tegula::test
