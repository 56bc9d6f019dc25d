#include "activation/swiglu/kernel.h"
#include "fixtures.h"
#include "reference.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Swiglu);

TEST_P(Swiglu, MatchesTheReference) {
  for (const Shape& shape : {Shape{0, 4}, Shape{4, 0}, Shape{1}, Shape{3, 70, 5}, Shape{2, 9001}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        const Tensor gate = Tensor::random(shape, dtype, layout, -4, 4);
        const Tensor up = Tensor::random(shape, dtype);
        const Tensor out = Tensor::nans(shape, dtype, layout);
        swiglu({gate, up, out});

        const std::vector<double> gates = gate.values();
        std::vector<double> expected = up.values();
        for (std::size_t index = 0; index < expected.size(); ++index) expected[index] *= reference::silu(gates[index]);
        ASSERT_TRUE(is_close(out, expected, 1e-6)) << testing::PrintToString(shape) << ", " << dtype << ", " << layout;
      }
    }
  }
}

TEST_P(Swiglu, OtherActivationsMatchTheReference) {
  const Shape shape = {3, 301};
  for (const Activation activation : {Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
    for (const Layout layout : kLayouts) {
      for (const Tensor& up : {Tensor(), Tensor::random(shape)}) {
        const Tensor x = Tensor::random(shape, DType::bf16, layout, -4, 4);
        const Tensor out = Tensor::nans(shape, DType::f32, layout);
        activate({x, up, out, activation});

        const std::vector<double> xs = x.values();
        std::vector<double> expected = up ? up.values() : std::vector(xs.size(), 1.0);
        for (std::size_t at = 0; at < xs.size(); ++at) expected[at] *= reference::activate(activation, xs[at]);
        ASSERT_TRUE(is_close(out, expected, 2e-6)) << static_cast<int>(activation) << ", " << layout;
      }
    }
  }
}

TEST_P(Swiglu, GradientsMatchTheReference) {
  for (const Shape& shape : {Shape{0, 4}, Shape{3, 70, 5}, Shape{2, 9001}}) {
    for (const DType dtype : kFloatTypes) {
      for (const Layout layout : kLayouts) {
        SCOPED_TRACE(testing::Message() << testing::PrintToString(shape) << ", " << dtype << ", " << layout);
        const Tensor gate = Tensor::random(shape, dtype, layout, -4, 4);
        const Tensor up = Tensor::random(shape, dtype);
        const Tensor d_out = Tensor::random(shape, dtype, layout);
        const Tensor d_gate = Tensor::nans(shape, dtype, layout);
        const Tensor d_up = Tensor::nans(shape, dtype);
        swiglu_backward({gate, up, d_out, d_gate, d_up});

        const std::vector<double> gates = gate.values();
        std::vector<double> by_gate = up.values();
        std::vector<double> by_up = d_out.values();
        for (std::size_t index = 0; index < gates.size(); ++index) {
          by_gate[index] *= reference::silu_slope(gates[index]) * by_up[index];
          by_up[index] *= reference::silu(gates[index]);
        }
        ASSERT_TRUE(is_close(d_gate, by_gate, 1e-6));
        ASSERT_TRUE(is_close(d_up, by_up, 1e-6));
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
