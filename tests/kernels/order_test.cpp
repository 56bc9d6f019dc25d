#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "fixtures.h"
#include "scan/order/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Order);

using Line = std::vector<double>;

struct Found {
  Line values;
  Line indices;
};

// Runs a kernel on small whole numbers, so that many are equal, and compares each line with `define`.
template <class Define>
void check(const Kernel<LineParams>& kernel, Index length, Index results, double tolerance, Define define) {
  constexpr Index kOuter = 2;
  for (const Index inner : {1, 37}) {
    for (const Layout layout : kLayouts) {
      SCOPED_TRACE(testing::Message() << length << " by " << inner << ", " << layout);
      Tensor x = Tensor::random({kOuter, length, inner}, DType::bf16, layout, -2.4, 2.4);
      Line numbers = x.values();
      for (double& number : numbers) number = std::round(number);
      x.assign(numbers);

      Found expected{Line(kOuter * results * inner), {}};
      for (Index line = 0; line < kOuter * inner; ++line) {
        const Index outer = line / inner, lane = line % inner;
        Line inputs;
        for (Index at = 0; at < length; ++at) inputs.push_back(numbers[(outer * length + at) * inner + lane]);
        const Found found = define(inputs);
        if (!found.indices.empty()) expected.indices.resize(expected.values.size());
        for (Index at = 0; at < results; ++at) {
          expected.values[(outer * results + at) * inner + lane] = found.values[at];
          if (!found.indices.empty()) expected.indices[(outer * results + at) * inner + lane] = found.indices[at];
        }
      }
      const Shape shape{kOuter, results, inner};
      const Tensor values = Tensor::nans(shape, DType::bf16);
      const Tensor indices = expected.indices.empty() ? Tensor{} : Tensor::nans(shape, DType::i64);
      kernel({x, values, indices, length / 3});
      EXPECT_TRUE(is_close(values, expected.values, tolerance));
      EXPECT_EQ(indices.values(), expected.indices);
    }
  }
}

TEST_P(Order, TheRunningMaximumNamesTheLastOfEquals) {
  check(running_max, 19, 19, 0, [](const Line& x) {
    Found found;
    for (Index at = 0, best = 0; at < std::ssize(x); ++at) {
      if (x[at] >= x[best]) best = at;
      found.values.push_back(x[best]);
      found.indices.push_back(best);
    }
    return found;
  });
}

TEST_P(Order, ProductsOfPowersOfTwoAreExact) {
  check(running_product, 7, 7, 0, [](Line x) {
    std::partial_sum(x.begin(), x.end(), x.begin(), std::multiplies<>());
    return Found{x, {}};
  });
}

TEST_P(Order, LogSumExpRunsAlongTheLine) {
  for (const Index length : {1, 70}) {
    check(running_log_sum_exp, length, length, 1e-5, [](Line x) {
      double sum = 0;
      for (double& value : x) value = std::log(sum += std::exp(value));
      return Found{x, {}};
    });
  }
}

TEST_P(Order, ARankIsThatOfAStableSort) {
  for (const Index length : {1, 17, 300}) {
    check(select_by_rank, length, 1, 0, [](const Line& x) {
      std::vector<Index> order(x.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](Index a, Index b) { return std::pair(x[a], a) < std::pair(x[b], b); });
      const Index chosen = order[x.size() / 3];
      return Found{{x[chosen]}, {static_cast<double>(chosen)}};
    });
  }
}

TEST_P(Order, TheModeIsTheSmallestOfTheMostFrequent) {
  for (const Index length : {1, 17, 300}) {
    check(most_frequent, length, 1, 0, [](const Line& x) {
      const auto merit = [&](Index at) { return std::pair(std::ranges::count(x, x[at]), -x[at]); };
      Index best = 0;
      for (Index at = 1; at < std::ssize(x); ++at) best = merit(at) >= merit(best) ? at : best;
      return Found{{x[best]}, {static_cast<double>(best)}};
    });
  }
}

}  // namespace
}  // namespace tegula::test
