#include "fixtures.h"
#include "gemm/gemm.h"
#include "matmul/linear/kernel.h"
#include "reference.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Linear);

TEST_P(Linear, MatchesTheReferencePackedOrNot) {
  constexpr Index kIn = 45;
  constexpr Index kOut = 70;
  const Index width = gemm::panel_width();
  for (const DType dtype : kFloatTypes) {
    const Tensor columns = Tensor::random({kIn, kOut}, dtype, Layout::transposed);
    const TensorView weight = columns.transposed(0, 1);
    const Tensor bias = Tensor::random({kOut});
    const std::vector<double> offsets = bias.values();
    const Tensor panels = Tensor::nans({1, ceil_div(kOut, width), gemm::panel_depth(dtype, kIn), width}, dtype);
    pack_weight({weight.unsqueezed(0), panels});

    for (const Index rows : {0, 1, 5, 50}) {
      const Tensor x = Tensor::random({rows, kIn}, dtype);
      std::vector<double> expected = product(x, columns);
      for (Index index = 0; index < rows * kOut; ++index) {
        expected[index] = reference::silu(expected[index] + offsets[index % kOut]);
      }
      for (const TensorView& form : {weight, panels.select(0, 0)}) {
        const Tensor out = Tensor::nans({rows, kOut}, dtype);
        linear({x, form, bias, out, Activation::silu});
        EXPECT_TRUE(is_close(out, expected, product_tolerance(kIn)))
            << dtype << ", " << rows << " rows, rank " << form.rank;
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
