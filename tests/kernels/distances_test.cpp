#include <cmath>

#include "distance/distances/kernel.h"
#include "fixtures.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Distances);

TEST_P(Distances, PairsAndTheirGradientsFollowTheDefinition) {
  constexpr Index kRows = 19, kPairs = kRows * (kRows - 1) / 2;
  for (const float p : {1.0f, 2.0f, 3.0f}) {
    for (const Index width : {1, 37}) {
      SCOPED_TRACE(testing::Message() << "p " << p << ", width " << width);
      const Tensor x = Tensor::random({kRows, width}, DType::f32, Layout::padded), seeds = Tensor::random({kPairs});
      const std::vector<double> rows = x.values(), weights = seeds.values();
      std::vector<double> distances, gradient(rows.size());
      for (Index i = 0; i < kRows; ++i) {
        for (Index j = i + 1; j < kRows; ++j) {
          const auto gap = [&](Index col) { return rows[i * width + col] - rows[j * width + col]; };
          double sum = 0;
          for (Index col = 0; col < width; ++col) sum += std::pow(std::abs(gap(col)), p);
          const double distance = std::pow(sum, 1.0 / p);
          for (Index col = 0; col < width; ++col) {
            const double slope = std::copysign(std::pow(std::abs(gap(col)) / distance, p - 1), gap(col));
            gradient[i * width + col] += weights[distances.size()] * slope;
            gradient[j * width + col] -= weights[distances.size()] * slope;
          }
          distances.push_back(distance);
        }
      }
      const Tensor out = Tensor::nans({kPairs}), got = Tensor::nans({1, kRows, width});
      pair_distances({x, p, out});
      EXPECT_TRUE(is_close(out, distances, 2e-5));
      distance_gradient({x.unsqueezed(0), x.unsqueezed(0), out, seeds, p, got});
      EXPECT_TRUE(is_close(got, gradient, 2e-5));
    }
  }
}

}  // namespace
}  // namespace tegula::test
