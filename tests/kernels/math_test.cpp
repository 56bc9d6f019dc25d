// The error bounds and special values that src/simd/math.h promises.

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <limits>

#include "core/flush_denormals.h"
#include "fixtures.h"
#include "reference.h"
#include "simd_functions.h"
#include "sweep.h"

namespace tegula::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

using Function = SimdFunctions::Unary;

enum class UlpOf : std::uint8_t { result, argument, one };

float at(Function function, float x) {
  std::array<float, 16> lanes{};
  lanes.fill(x);
  function(lanes.data(), lanes.data(), lanes.size());
  return lanes[0];
}

double error_in_ulp(float x, float actual, double exact, UlpOf unit) {
  if (std::isnan(actual) || std::isnan(exact)) return std::isnan(actual) == std::isnan(exact) ? 0 : kInfinity;
  // Infinity counts as the number after the largest.
  const auto finite = [](double value) { return std::clamp(value, -0x1p128, 0x1p128); };
  const double scale = unit == UlpOf::one ? 1 : finite(unit == UlpOf::result ? exact : x);
  return std::abs(finite(actual) - finite(exact)) / reference::ulp(DType::f32, scale);
}

void expect_within(double bound, Function function, double (*exact)(double), UlpOf unit = UlpOf::result) {
  double worst = 0;
  float worst_x = 0;
  std::vector<float> results;
  sweep_floats([&](const std::vector<float>& batch) {
    results.resize(batch.size());
    function(results.data(), batch.data(), std::ssize(batch));
    for (std::size_t index = 0; index < batch.size(); ++index) {
      const double error = error_in_ulp(batch[index], results[index], exact(batch[index]), unit);
      if (error > worst) {
        worst = error;
        worst_x = batch[index];
      }
    }
  });
  std::cout << "worst error: " << worst << " ulp, at " << std::hexfloat << worst_x << std::defaultfloat << '\n';
  EXPECT_LE(worst, bound);
}

TEGULA_SUITE_ON_EACH_ISA(Math);

TEST_P(Math, ExpIsWithinItsBound) { expect_within(1.5, simd().exp, std::exp); }
TEST_P(Math, LogIsWithinItsBound) { expect_within(1.5, simd().log, std::log); }
TEST_P(Math, SigmoidIsWithinItsBound) { expect_within(3, simd().sigmoid, reference::sigmoid); }
TEST_P(Math, TanhIsWithinItsBound) { expect_within(2, simd().tanh, std::tanh); }
TEST_P(Math, SoftplusIsWithinItsBound) { expect_within(3, simd().softplus, reference::softplus); }
TEST_P(Math, SiluIsWithinItsBound) { expect_within(4, simd().silu, reference::silu, UlpOf::argument); }
TEST_P(Math, SiluSlopeIsWithinItsBound) { expect_within(5, simd().silu_slope, reference::silu_slope, UlpOf::one); }
TEST_P(Math, GeluIsWithinItsBound) { expect_within(5, simd().gelu, reference::gelu, UlpOf::argument); }
TEST_P(Math, GeluTanhIsWithinItsBound) { expect_within(4, simd().gelu_tanh, reference::gelu_tanh, UlpOf::argument); }
TEST_P(Math, SqrtIsCorrectlyRounded) { expect_within(0.5, simd().sqrt, std::sqrt); }

TEST_P(Math, SpecialArgumentsGiveTheLimit) {
  const SimdFunctions& f = simd();
  constexpr std::array kArguments = {-kInfinity, 0.0f, kInfinity, kNan};
  struct Case {
    const char* name;
    Function function;
    std::array<float, 4> results;
  };
  const std::vector<Case> cases = {
      {"exp", f.exp, {0, 1, kInfinity, kNan}},
      {"log", f.log, {kNan, -kInfinity, kInfinity, kNan}},
      {"sigmoid", f.sigmoid, {0, 0.5f, 1, kNan}},
      {"tanh", f.tanh, {-1, 0, 1, kNan}},
      {"softplus", f.softplus, {0, std::log(2.0f), kInfinity, kNan}},
      {"silu", f.silu, {kNan, 0, kInfinity, kNan}},
      {"gelu", f.gelu, {kNan, 0, kInfinity, kNan}},
      {"gelu_tanh", f.gelu_tanh, {kNan, 0, kInfinity, kNan}},
  };
  for (const auto& [name, function, results] : cases) {
    for (std::size_t index = 0; index < kArguments.size(); ++index) {
      const float actual = at(function, kArguments[index]);
      EXPECT_TRUE(std::isnan(results[index]) ? std::isnan(actual) : actual == results[index])
          << name << '(' << kArguments[index] << ") is " << actual;
    }
  }
  EXPECT_EQ(at(f.log, -0.0f), -kInfinity);
  EXPECT_EQ(at(f.log, 1), 0);
  EXPECT_TRUE(std::signbit(at(f.tanh, -0.0f)));
}

TEST_P(Math, ExpOverflowsWhereTheExactResultDoes) {
  constexpr float kLastFinite = 0x1.62e42ep6f;
  EXPECT_LT(at(simd().exp, kLastFinite), kInfinity);
  EXPECT_EQ(at(simd().exp, std::nextafter(kLastFinite, kInfinity)), kInfinity);
}

TEST_P(Math, DenormalsAreHonoured) {
  constexpr float kLeast = std::numeric_limits<float>::denorm_min();
  EXPECT_EQ(at(simd().exp, std::log(kLeast)), kLeast);
  EXPECT_EQ(at(simd().sigmoid, std::log(kLeast)), kLeast);
  EXPECT_EQ(at(simd().softplus, std::log(kLeast)), kLeast);
  EXPECT_EQ(at(simd().tanh, kLeast), kLeast);
  EXPECT_FLOAT_EQ(at(simd().log, kLeast), std::log(kLeast));
}

TEST_P(Math, FlushingLosesOnlyDenormalResults) {
  std::array<float, 3> results{};
  {
    const FlushDenormals flush;
    results = {at(simd().exp, -87), at(simd().exp, -88), at(simd().exp, 88)};
  }
  EXPECT_FLOAT_EQ(results[0], std::exp(-87.0f));
  EXPECT_EQ(results[1], 0);
  EXPECT_FLOAT_EQ(results[2], std::exp(88.0f));
}

TEST_P(Math, ActivatePicksTheFunction) {
  const std::array<float, 16> x = {-1.5f, 2.5f, kNan};
  std::array<float, 16> out{};
  for (const auto kind :
       {Activation::none, Activation::relu, Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
    simd().activate(out.data(), x.data(), kind);
    EXPECT_NEAR(out[0], reference::activate(kind, x[0]), 1e-6);
    EXPECT_NEAR(out[1], reference::activate(kind, x[1]), 1e-6);
    EXPECT_TRUE(std::isnan(out[2]));
  }
}

}  // namespace
}  // namespace tegula::test
