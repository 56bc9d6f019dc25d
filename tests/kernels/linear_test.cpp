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

// The same memory, with the two axes swapped.
Tensor transpose_of(Tensor matrix) {
  static_cast<TensorView&>(matrix) = matrix.transposed(0, 1);
  return matrix;
}

TEST_P(Linear, GradientsMatchTheReferencePackedOrNot) {
  constexpr Index kIn = 77;
  constexpr Index kOut = 135;
  const Index width = gemm::panel_width();
  for (const DType dtype : kFloatTypes) {
    const Tensor weight = Tensor::random({kOut, kIn}, dtype);
    const Tensor panels = Tensor::nans({1, ceil_div(kOut, width), gemm::panel_depth(dtype, kIn), width}, dtype);
    pack_weight({weight.unsqueezed(0), panels});
    for (const Index rows : {0, 1, 5, 101}) {
      SCOPED_TRACE(testing::Message() << dtype << ", " << rows << " rows");
      const Tensor x = Tensor::random({rows, kIn}, dtype);
      const Tensor d_out = Tensor::random({rows, kOut}, dtype);
      for (const TensorView& form : {TensorView(weight), panels.select(0, 0)}) {
        const Tensor d_x = Tensor::nans({rows, kIn}, dtype);
        linear_backward({{}, form, d_out, d_x, {}, {}});
        EXPECT_TRUE(is_close(d_x, product(d_out, weight), product_tolerance(kOut))) << "rank " << form.rank;
      }
      for (const Layout layout : {Layout::contiguous, Layout::transposed}) {
        const Tensor d_weight = Tensor::nans({kOut, kIn}, dtype, layout);
        const Tensor d_bias = Tensor::nans({1, kOut}, dtype);
        linear_backward({x, {}, d_out, {}, d_weight, d_bias.select(0, 0)});
        const Tensor ones = Tensor::random({1, rows}, dtype, Layout::contiguous, 1, 1);
        EXPECT_TRUE(is_close(d_weight, product(transpose_of(d_out), x), product_tolerance(rows))) << layout;
        EXPECT_TRUE(is_close(d_bias, product(ones, d_out), product_tolerance(rows)));
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
