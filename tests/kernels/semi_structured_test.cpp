#include <array>
#include <cstdint>

#include "fixtures.h"
#include "sparse/semi_structured/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(SemiStructured);

TEST_P(SemiStructured, EqualsTheProductWithTheDenseWeight) {
  constexpr Index kFeatures = 37, kDepth = 76;
  constexpr std::array<std::uint8_t, 6> kPatterns = {0b0011, 0b0101, 0b0110, 0b1001, 0b1010, 0b1100};
  const Tensor kept = Tensor::random({kFeatures, kDepth / 2}, DType::bf16, Layout::padded);
  const std::vector<double> weights = kept.values();
  std::vector<std::uint8_t> patterns;
  std::vector<double> transposed(kDepth * kFeatures);
  for (Index at = 0, next = 0; at < kFeatures * kDepth; ++at) {
    if (at % 4 == 0) patterns.push_back(kPatterns[at / 4 % kPatterns.size()]);
    if ((patterns.back() >> at % 4 & 1) != 0) transposed[at % kDepth * kFeatures + at / kDepth] = weights[next++];
  }
  const TensorView metadata = TensorView::contiguous(patterns.data(), DType::i8, {kFeatures, kDepth / 4});
  for (const Index rows : {1, 3, 50}) {
    const Tensor x = Tensor::random({rows, kDepth}, DType::bf16, Layout::scattered);
    const Tensor out = Tensor::nans({rows, kFeatures}, DType::bf16);
    semi_structured_linear({x, kept, metadata, {}, out});
    EXPECT_TRUE(is_close(out, product(x, Tensor::of(transposed, {kDepth, kFeatures})), product_tolerance(kDepth)))
        << rows;
  }
}

}  // namespace
}  // namespace tegula::test
