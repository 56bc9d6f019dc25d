#include <algorithm>
#include <cmath>
#include <numeric>

#include "fixtures.h"
#include "sampling/distributions/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Distributions);

constexpr Index kDraws = 20'011;
constexpr std::uint64_t kSeed = 7;

Tensor filled(double value) { return Tensor::of(std::vector(kDraws, value), {kDraws}, DType::f32, Layout::scattered); }

// To five standard errors.
void expect_mean(const Tensor& draws, double mean, double variance) {
  const std::vector<double> values = draws.values();
  EXPECT_NEAR(std::reduce(values.begin(), values.end()) / kDraws, mean, 5 * std::sqrt(variance / kDraws));
}

TEST_P(Distributions, FilledDrawsHaveTheirMeans) {
  const Tensor out = Tensor::nans({kDraws});
  fill_with_draws({Distribution::exponential, kSeed, 4, 0, out});
  expect_mean(out, 0.25, 0.0625);
  fill_with_draws({Distribution::geometric, kSeed, 0.25, 0, out});
  expect_mean(out, 4, 12);
  fill_with_draws({Distribution::log_normal, kSeed, 0, 0.5, out});
  expect_mean(out, std::exp(0.125), std::expm1(0.25) * std::exp(0.25));
}

// Each has one method for small parameters, and another for large ones.
TEST_P(Distributions, DrawsWithTheirOwnParametersHaveTheirMeans) {
  const Tensor out = Tensor::nans({kDraws});
  for (const double size : {0.5, 300.0}) {
    draw_each({Distribution::poisson, kSeed, filled(size), {}, out});
    expect_mean(out, size, size);
    draw_each({Distribution::gamma, kSeed, filled(size), {}, out});
    expect_mean(out, size, size);
    draw_each({Distribution::binomial, kSeed, filled(4 * size), filled(0.25), out});
    expect_mean(out, size, 0.75 * size);
  }
}

TEST_P(Distributions, ADrawDependsOnItsPlaceAndNotOnTheThreads) {
  const Tensor many = Tensor::nans({5 * kDraws}), few = Tensor::nans({kDraws});
  fill_with_draws({Distribution::cauchy, kSeed, 1, 2, many});
  const Threads one(1);
  fill_with_draws({Distribution::cauchy, kSeed, 1, 2, few});
  std::vector<double> first = many.values();
  first.resize(kDraws);
  EXPECT_EQ(few.values(), first);
}

TEST_P(Distributions, DirichletRowsSumToOne) {
  constexpr Index kRows = 5;
  for (const Index width : {1, 67}) {
    const Tensor out = Tensor::nans({kRows, width});
    draw_dirichlet({kSeed, Tensor::random({kRows, width}, DType::bf16, Layout::transposed, 0.1, 3), out});
    const std::vector<double> shares = out.values();
    for (auto row = shares.begin(); row != shares.end(); row += width)
      EXPECT_NEAR(std::reduce(row, row + width), 1, 1e-5);
  }
}

TEST_P(Distributions, ChoicesNeverFallOnAWeightOfZero) {
  constexpr Index kChoices = 35;
  std::vector<double> weights, allowed;
  for (Index choice = 0; choice < kChoices; ++choice) {
    weights.insert(weights.end(), {0, 1});
    allowed.push_back(2 * choice + 1);
  }
  for (const bool replaces : {false, true}) {
    const Tensor out = Tensor::nans({1, replaces ? 2000 : kChoices}, DType::i64);
    draw_multinomial({kSeed, replaces, Tensor::of(weights, {1, 2 * kChoices}, DType::f16, Layout::scattered), out});
    std::vector<double> chosen = out.values();
    std::ranges::sort(chosen);
    chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
    EXPECT_EQ(chosen, allowed);
  }
}

}  // namespace
}  // namespace tegula::test
