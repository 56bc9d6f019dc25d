// Conversions between fp32 and the half types.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "core/flush_denormals.h"
#include "fixtures.h"
#include "reference.h"
#include "simd_functions.h"
#include "sweep.h"

namespace tegula::test {
namespace {

// Kernels convert inside tasks, which flush denormals, and the results must not depend on that.
template <class Out, class In>
std::vector<Out> convert(void (*function)(Out*, const In*, Index), const std::vector<In>& values, bool flushing) {
  std::vector<Out> results(values.size());
  std::optional<FlushDenormals> flush;
  if (flushing) flush.emplace();
  function(results.data(), values.data(), std::ssize(values));
  return results;
}

bool same(double a, double b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

void expect_exact_widening(DType dtype, SimdFunctions::Widen widen) {
  std::vector<std::uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  for (const bool flushing : {false, true}) {
    const std::vector<float> results = convert(widen, halves, flushing);
    for (const std::uint16_t half : halves) {
      ASSERT_TRUE(same(results[half], reference::from_half(dtype, half))) << half << " gave " << results[half];
    }
  }
}

// Every value of the type, every tie between two of them, and the floats next to both.
std::vector<float> rounding_boundaries(DType dtype) {
  std::vector<float> values;
  for (int half = 0; half < 1 << 16; ++half) {
    const double value = reference::from_half(dtype, half);
    const double tie = std::isfinite(value) ? value + std::copysign(reference::ulp(dtype, value) / 2, value) : value;
    for (const double point : {value, tie}) {
      const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(point));
      for (const std::uint32_t near : {bits - 1, bits, bits + 1}) values.push_back(std::bit_cast<float>(near));
    }
  }
  return values;
}

void expect_rounding_to_nearest_even(DType dtype, SimdFunctions::Round round) {
  const bool drops_denormals = dtype == DType::bf16 && simd().has_bf16_instructions;
  const auto check = [&](const std::vector<float>& values) {
    if (testing::Test::HasFailure()) return;
    const std::vector<std::uint16_t> results = convert(round, values, false);
    ASSERT_TRUE(results == convert(round, values, true));
    for (std::size_t index = 0; index < values.size(); ++index) {
      const float x = values[index];
      const bool dropped = drops_denormals && std::abs(x) < std::numeric_limits<float>::min();
      const double expected = reference::from_half(dtype, reference::to_half(dtype, dropped ? x * 0 : x));
      if (!same(reference::from_half(dtype, results[index]), expected)) FAIL() << x << " gave " << results[index];
    }
  };
  check(rounding_boundaries(dtype));
  sweep_floats(check);
}

TEST(HalfReference, AgreesWithKnownValues) {
  EXPECT_EQ(reference::from_half(DType::f16, 0x7bff), 65504);
  EXPECT_EQ(reference::from_half(DType::f16, 0x8001), -0x1p-24);
  EXPECT_EQ(reference::from_half(DType::bf16, 0x4049), 3.140625);
  EXPECT_EQ(reference::to_half(DType::f16, 65520), 0x7c00);
  EXPECT_EQ(reference::to_half(DType::bf16, 1 + 0x1p-8), 0x3f80);
  EXPECT_EQ(reference::to_half(DType::bf16, 1 + 0x3p-8), 0x3f82);
}

TEGULA_SUITE_ON_EACH_ISA(Half);

TEST_P(Half, EveryBf16WidensExactly) { expect_exact_widening(DType::bf16, simd().from_bf16); }
TEST_P(Half, EveryF16WidensExactly) { expect_exact_widening(DType::f16, simd().from_f16); }
TEST_P(Half, Bf16RoundsToNearestEven) { expect_rounding_to_nearest_even(DType::bf16, simd().to_bf16); }
TEST_P(Half, F16RoundsToNearestEven) { expect_rounding_to_nearest_even(DType::f16, simd().to_f16); }

}  // namespace
}  // namespace tegula::test
