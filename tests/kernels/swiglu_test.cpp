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

}  // namespace
}  // namespace tegula::test
