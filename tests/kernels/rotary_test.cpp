#include <cmath>
#include <stdexcept>

#include "fixtures.h"
#include "position/rotary/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Rotary);

constexpr Index kBatch = 2;
constexpr Index kTokens = 19;
constexpr Index kHeads = 3;

// For tables with a row for each token.
std::vector<double> rotated(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved) {
  const Index pairs = cos.sizes[2];
  const std::vector<double> cosines = cos.values();
  const std::vector<double> sines = sin.values();
  std::vector<double> values = x.values();
  for (Index head = 0; head < x.row_count(); ++head) {
    for (Index pair = 0; pair < pairs; ++pair) {
      const Index first = head * x.row_length() + (interleaved ? 2 * pair : pair);
      const Index second = first + (interleaved ? 1 : pairs);
      const Index angle = head / kHeads * pairs + pair;
      const double a = values[first];
      values[first] = a * cosines[angle] - values[second] * sines[angle];
      values[second] = values[second] * cosines[angle] + a * sines[angle];
    }
  }
  return values;
}

TEST_P(Rotary, MatchesTheReference) {
  for (const auto& [width, pairs] : {std::pair<Index, Index>{2, 1}, {41, 17}, {64, 32}, {200, 64}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        const Tensor x = Tensor::random({kBatch, kTokens, kHeads, width}, dtype, layout);
        const Tensor cos = Tensor::random({kBatch, kTokens, pairs}, dtype, layout);
        const Tensor sin = Tensor::random({kBatch, kTokens, pairs});
        for (const bool interleaved : {false, true}) {
          const Tensor out = Tensor::nans({kBatch, kTokens, kHeads, width}, dtype, layout);
          apply_rotary({x, cos, sin, {}, out, interleaved});
          ASSERT_TRUE(is_close(out, rotated(x, cos, sin, interleaved), 1e-6))
              << width << ", " << dtype << ", " << layout << ", " << interleaved;
        }
      }
    }
  }
}

TEST_P(Rotary, RefusesAPositionBeforeWriting) {
  const Tensor x = Tensor::random({1, 2, 1, 8});
  const Tensor table = Tensor::random({1, 5, 4});
  const Tensor out = Tensor::nans({1, 2, 1, 8});
  std::array<std::int32_t, 2> positions = {4, 5};
  const TensorView view = TensorView::contiguous(positions.data(), DType::i32, {1, 2});
  EXPECT_THROW(apply_rotary({x, table, table, view, out}), std::invalid_argument);
  for (const double value : out.values()) EXPECT_TRUE(std::isnan(value));
}

}  // namespace
}  // namespace tegula::test
