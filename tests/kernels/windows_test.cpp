#include <algorithm>
#include <cmath>

#include "fixtures.h"
#include "pooling/windows/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Windows);

// The planes fill no whole number of vectors.
constexpr Index kPlanes = 21, kHeight = 9, kWidth = 23;

Tensor random_planes(Layout layout) { return Tensor::random({kPlanes, 1, kHeight * kWidth}, DType::f16, layout); }

// value(pixel, plane, row, col) for each place of a result, where pixel(row, col) reads that plane, and 0 outside it.
template <class Value>
std::vector<double> over_result(const Tensor& x, Index height, Index width, Value value) {
  const std::vector<double> pixels = x.values();
  std::vector<double> result;
  for (Index plane = 0; plane < kPlanes; ++plane) {
    const auto pixel = [&](Index row, Index col) {
      const bool is_inside = row >= 0 && row < kHeight && col >= 0 && col < kWidth;
      return is_inside ? pixels[(plane * kHeight + row) * kWidth + col] : 0;
    };
    for (Index at = 0; at < height * width; ++at) result.push_back(value(pixel, plane, at / width, at % width));
  }
  return result;
}

TEST_P(Windows, WeightsAreTheProductsOfEachAxis) {
  constexpr Index kRows = kHeight - 1, kCols = kWidth / 2;
  for (const Layout layout : kLayouts) {
    const Tensor x = random_planes(layout), out = Tensor::nans({kPlanes, 1, kRows * kCols});
    ResampleParams params{x, {1, kHeight, kWidth}, {}, out};
    params.taps[0].push_back({{0, 1}});
    for (Index row = 0; row < kRows; ++row) params.taps[1].push_back({{row, row + 2}, 0.25f, 0.75f});
    for (Index col = 0; col < kCols; ++col) params.taps[2].push_back({{2 * col, 2 * col + 3}, 2, -1});
    resample(params);
    const auto expected = over_result(x, kRows, kCols, [](auto pixel, Index, Index row, Index col) {
      const auto across = [&](Index at) {
        return 2 * pixel(at, 2 * col) - pixel(at, 2 * col + 1) - pixel(at, 2 * col + 2);
      };
      return 0.25 * across(row) + 0.75 * across(row + 1);
    });
    EXPECT_TRUE(is_close(out, expected, 1e-6)) << layout;
  }
}

TEST_P(Windows, EachChannelHasItsOwnFilter) {
  constexpr Index kChannels = 7, kRows = 5, kCols = 23;
  for (const Layout layout : kLayouts) {
    const Tensor x = random_planes(layout), out = Tensor::nans({kPlanes, 1, kRows * kCols});
    const Tensor weight = Tensor::random({kChannels, 9}, DType::bf16, layout), bias = Tensor::random({kChannels});
    depthwise_conv(
        {x, {1, kHeight, kWidth}, weight, bias, {1, 3, 3}, {1, 2, 1}, {0, 1, 2}, {1, 1, 2}, out, {1, kRows, kCols}});
    const std::vector<double> filters = weight.values(), biases = bias.values();
    const auto expected = over_result(x, kRows, kCols, [&](auto pixel, Index plane, Index row, Index col) {
      double sum = biases[plane % kChannels];
      for (Index tap = 0; tap < 9; ++tap)
        sum += filters[plane % kChannels * 9 + tap] * pixel(2 * row - 1 + tap / 3, col - 2 + 2 * (tap % 3));
      return sum;
    });
    EXPECT_TRUE(is_close(out, expected, product_tolerance(9))) << layout;
  }
}

// These sizes put the windows 2 and 3 apart, whatever the samples.
TEST_P(Windows, FractionalPoolingNamesEachMaximum) {
  constexpr Index kRows = 4, kCols = 8;
  for (const Layout layout : kLayouts) {
    const Shape shape{kPlanes, 1, kRows * kCols};
    const Tensor x = random_planes(layout), out = Tensor::nans(shape, DType::f16),
                 indices = Tensor::nans(shape, DType::i64);
    const Tensor samples = Tensor::of(std::vector(2 * kPlanes, 0.5), {kPlanes, 2});
    fractional_max_pool({x, {1, kHeight, kWidth}, samples, {1, 3, 2}, out, indices, {1, kRows, kCols}, "test"});
    const auto maxima = over_result(x, kRows, kCols, [](auto pixel, Index, Index row, Index col) {
      double best = -1;
      for (Index tap = 0; tap < 6; ++tap) best = std::max(best, pixel(2 * row + tap / 2, 3 * col + tap % 2));
      return best;
    });
    EXPECT_TRUE(is_close(out, maxima, 0)) << layout;
    const std::vector<double> places = indices.values();
    const auto named = over_result(x, kRows, kCols, [&](auto pixel, Index plane, Index row, Index col) {
      const auto place = static_cast<Index>(places[(plane * kRows + row) * kCols + col]);
      return pixel(place / kWidth, place % kWidth);
    });
    EXPECT_EQ(named, maxima) << layout;
  }
}

}  // namespace
}  // namespace tegula::test
