#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "elementwise/absolute/kernel.h"
#include "fixtures.h"
#include "scan/prefix_sum/kernel.h"
#include "sparse/csr_gather/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Absolute);
TEGULA_SUITE_ON_EACH_ISA(PrefixSum);
TEGULA_SUITE_ON_EACH_ISA(CsrGather);

void for_each_type_and_layout(FunctionRef<void(DType, Layout)> check) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : kLayouts) {
      SCOPED_TRACE(testing::Message() << dtype << ", " << layout);
      check(dtype, layout);
    }
  }
}

TEST_P(Absolute, IsExact) {
  for_each_type_and_layout([](DType dtype, Layout layout) {
    for (const Shape& shape : {Shape{0, 4}, Shape{1}, Shape{7, 5}, Shape{2, 301}}) {
      const Tensor x = Tensor::random(shape, dtype, layout);
      const Tensor out = Tensor::nans(shape, dtype);
      absolute({x, out});
      std::vector<double> expected = x.values();
      for (double& value : expected) value = std::abs(value);
      EXPECT_TRUE(is_close(out, expected, 0));
    }
  });
}

std::vector<double> running_sums(const Tensor& x) {
  std::vector<double> sums = x.values();
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  return sums;
}

TEST_P(PrefixSum, MatchesTheReference) {
  for_each_type_and_layout([](DType dtype, Layout layout) {
    for (const Index length : {0, 1, 33, 1024, 2500}) {
      const Tensor x = Tensor::random({length}, dtype, layout);
      const Tensor out = Tensor::nans({length});
      prefix_sum({x, out});
      EXPECT_TRUE(is_close(out, running_sums(x), 2e-5)) << length;
    }
  });
}

// The sums reach 1e5, where fp32 numbers are 8e-3 apart.
TEST_P(PrefixSum, RoundsLongSumsOnceOnAnyNumberOfThreads) {
  const Tensor x = Tensor::random({200001}, DType::f32, Layout::contiguous, 0, 1);
  const auto sums_on = [&](int count) {
    const Threads threads(count);
    Tensor out = Tensor::nans({200001});
    prefix_sum({x, out});
    return out;
  };
  const Tensor alone = sums_on(1);
  EXPECT_TRUE(is_close(alone, running_sums(x), 1e-3));
  EXPECT_EQ(alone.values(), sums_on(2).values());
}

template <class Integer>
void check_gather(DType index_type, DType dtype, Layout layout) {
  constexpr Index kCount = 1100;
  const Tensor values = Tensor::random({kCount}, DType::f32, layout);
  const Tensor x = Tensor::random({37}, dtype, layout);
  std::vector<Integer> indices(kCount);
  const std::vector<double> factors = x.values();
  std::vector<double> expected = values.values();
  for (Index at = 0; at < kCount; ++at) expected[at] *= factors[indices[at] = at * 5 % 37];

  const TensorView index_view = TensorView::contiguous(indices.data(), index_type, {kCount});
  const Tensor out = Tensor::nans({kCount}, dtype, layout);
  csr_gather({values, index_view, x, out});
  EXPECT_TRUE(is_close(out, expected, 1e-7));

  const Tensor untouched = Tensor::nans({kCount});
  for (const Integer bad : {Integer{37}, Integer{-1}, std::numeric_limits<Integer>::min()}) {
    indices.back() = bad;
    EXPECT_THROW(csr_gather({values, index_view, x, untouched}), std::invalid_argument);
  }
  EXPECT_TRUE(std::ranges::all_of(untouched.values(), [](double value) { return std::isnan(value); }));
}

TEST_P(CsrGather, GathersOrRefusesBeforeWriting) {
  for_each_type_and_layout([](DType dtype, Layout layout) {
    check_gather<std::int32_t>(DType::i32, dtype, layout);
    check_gather<std::int64_t>(DType::i64, dtype, layout);
  });
}

}  // namespace
}  // namespace tegula::test
