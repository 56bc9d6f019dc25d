#include <cmath>

#include "fixtures.h"
#include "special/formulas/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Formulas);

TEST_P(Formulas, MatchTheCLibrary) {
  using Function = double (*)(double);
  const std::vector<std::pair<Formula, Function>> cases = {
      {Formula::bessel_j0, j0},
      {Formula::bessel_y1, y1},
      {Formula::cbrt, [](double x) { return std::cbrt(x); }},
      {Formula::erfcx, [](double x) { return std::exp(x * x) * std::erfc(x); }},
      {Formula::gammaln, [](double x) { return std::log(std::tgamma(x)); }}};
  for (const auto& [formula, function] : cases) {
    const Tensor x = Tensor::random({2100}, DType::f32, Layout::contiguous, 0.5, 6);
    const Tensor out = Tensor::nans({2100});
    apply_formula({formula, x, {}, out});
    std::vector<double> expected = x.values();
    for (double& each : expected) each = function(each);
    ASSERT_TRUE(is_close(out, expected, 1e-6)) << static_cast<int>(formula);
  }
}

TEST_P(Formulas, TakeAnyTypeAndLayout) {
  for (const Shape& shape : {Shape{0, 4}, Shape{1}, Shape{3, 70, 5}, Shape{2, 4099}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        const Tensor x = Tensor::random(shape, dtype, layout), n = Tensor::random(shape, DType::f32, layout, 0, 9);
        const Tensor out = Tensor::nans(shape, dtype, layout);
        apply_formula({Formula::chebyshev_polynomial_t, x, n, out});
        const std::vector<double> degrees = n.values();
        std::vector<double> expected = x.values();
        for (std::size_t at = 0; at < expected.size(); ++at)
          expected[at] = std::cos(std::floor(degrees[at]) * std::acos(expected[at]));
        ASSERT_TRUE(is_close(out, expected, 1e-6)) << testing::PrintToString(shape) << ", " << dtype << ", " << layout;
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
