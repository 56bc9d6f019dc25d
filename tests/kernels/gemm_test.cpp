#include "gemm/gemm.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <set>
#include <string>

#include "fixtures.h"
#include "gemm_checks.h"
#include "reference.h"
#include "tensor.h"

namespace tegula::test {
namespace {

enum class Bias : std::uint8_t { none, one_row, one_column, full };

struct Operand {
  DType dtype = DType::f32;
  Layout layout = Layout::contiguous;
};

struct Case {
  Index m;
  Index n;
  Index k;
  Operand a{};
  Operand b{};
  Operand c{};
  Bias bias = Bias::none;
  Activation activation = Activation::none;
};

Tensor packed(const MatrixView& b) {
  const Index width = gemm::panel_width();
  Tensor panels = Tensor::nans({ceil_div(b.cols, width), gemm::panel_depth(b.dtype, b.rows), width}, b.dtype);
  gemm::pack(panels.data, b);
  return panels;
}

// Runs the instances that accept the case, on b as it lies and packed, and returns their names.
std::set<std::string> check(const Case& test, Blocks blocks = Blocks::first) {
  testing::Message description;
  description << test.m << " x " << test.n << " x " << test.k;
  for (const Operand& operand : {test.a, test.b, test.c}) description << ", " << operand.dtype << ' ' << operand.layout;
  SCOPED_TRACE(description << ", bias " << static_cast<int>(test.bias));

  const Tensor a = Tensor::random({test.m, test.k}, test.a.dtype, test.a.layout);
  const Tensor b = Tensor::random({test.k, test.n}, test.b.dtype, test.b.layout);
  const Tensor panels = packed(b.matrix());
  Tensor bias = test.bias == Bias::none ? Tensor() : Tensor::random({test.m, test.n}, test.b.dtype);
  if (test.bias == Bias::one_row) bias.strides[0] = 0;
  if (test.bias == Bias::one_column) bias.strides[1] = 0;

  std::vector<double> expected = product(a, b);
  const std::vector<double> offsets = bias.values();
  for (std::size_t index = 0; index < expected.size(); ++index) {
    expected[index] = reference::activate(test.activation, expected[index] + (bias ? offsets[index] : 0));
  }

  std::set<std::string> ran;
  for (const bool is_packed : {false, true}) {
    const MatrixView right = is_packed ? MatrixView{panels.data, b.dtype, test.k, test.n} : b.matrix();
    const gemm::Problem problem{a.matrix(), right, {}, bias ? bias.matrix() : MatrixView{}, test.activation, is_packed};
    ran.merge(check_instances(problem, {{test.m, test.n}, test.c.dtype, test.c.layout, expected}, blocks));
  }
  return ran;
}

TEGULA_SUITE_ON_EACH_ISA(Gemm);

TEST_P(Gemm, EveryTypeAndLayout) {
  for (const DType a_type : kFloatTypes) {
    for (const DType b_type : kFloatTypes) {
      for (const Layout a_layout : kLayouts) {
        for (const Layout b_layout : kLayouts) {
          check({1, 37, 35, {a_type, a_layout}, {b_type, b_layout}});
          check({37, 2, 35, {a_type, a_layout}, {b_type, b_layout}});
          check({7, 67, 18, {a_type, a_layout}, {b_type, b_layout}, {a_type, a_layout}});
        }
      }
    }
  }
}

TEST_P(Gemm, EveryInstanceComputesWhatItsNameSays) {
  std::set<std::string> ran;
  for (const DType dtype : kFloatTypes) {
    for (const Layout a_layout : {Layout::contiguous, Layout::transposed}) {
      for (const Layout b_layout : {Layout::contiguous, Layout::transposed}) {
        ran.merge(check({9, 13, 18, {dtype, a_layout}, {dtype, b_layout}, {dtype}}, Blocks::all));
      }
    }
  }
  for (const gemm::Instance& instance : gemm::manifest()) {
    if (instance.family->slicing != gemm::Slicing::none || !is_float(instance.b.dtype.value_or(DType::f32))) continue;
    EXPECT_TRUE(ran.contains(instance.name)) << instance.name;
  }
}

TEST_P(Gemm, BlocksAreRunTimeValues) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout a_layout : {Layout::padded, Layout::transposed}) {
      for (const Layout b_layout : {Layout::contiguous, Layout::transposed}) {
        check({37, 133, 70, {dtype, a_layout}, {dtype, b_layout}, {dtype}, Bias::one_row}, Blocks::tiny);
      }
    }
  }
}

TEST_P(Gemm, ThreadsSplitADeepProduct) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : {Layout::contiguous, Layout::transposed}) {
      const auto ran = check({21, 19, 1051, {dtype}, {dtype, layout}, {dtype}, Bias::full, Activation::silu});
      EXPECT_TRUE(std::ranges::any_of(ran, [](const std::string& name) { return name.starts_with("splitk"); }));
    }
  }
}

TEST_P(Gemm, WorkspaceDoesNotGrowWithTheMatrices) {
  constexpr Index kHuge = Index{1} << 20;
  for (const gemm::Instance& instance : gemm::manifest()) {
    const auto matrix = [](const gemm::Operand& operand, Index rows, Index cols) {
      const DType dtype = operand.dtype.value_or(DType::f32);
      return operand.layout == gemm::Layout::column ? MatrixView{nullptr, dtype, rows, cols, 1, rows}
                                                    : MatrixView{nullptr, dtype, rows, cols, cols, 1};
    };
    if (!is_float(instance.b.dtype.value_or(DType::f32))) continue;
    for (const Index m : {Index{2}, Index{100}, kHuge}) {
      for (const Index n : {Index{2}, Index{100}, kHuge}) {
        for (const Index k : {Index{2}, Index{10'000}, kHuge}) {
          const gemm::Problem problem{.a = matrix(instance.a, m, k),
                                      .b = matrix(instance.b, k, n),
                                      .c = matrix(instance.c, m, n),
                                      .b_is_packed = instance.b.layout == gemm::Layout::packed,
                                      .slicing = instance.family->slicing};
          if (instance.refusal(problem) != nullptr) continue;
          ASSERT_LE(instance.workspace(problem), 8 << 20) << instance.name << ' ' << m << ' ' << n << ' ' << k;
        }
      }
    }
  }
}

TEST_P(Gemm, AwkwardSizesMixWithEveryOption) {
  std::minstd_rand engine;
  const auto any = [&](const auto& choices) { return choices[engine() % choices.size()]; };
  const auto operand = [&] { return Operand{any(kFloatTypes), any(kLayouts)}; };
  for (int round = 0; round < 200 && !HasFailure(); ++round) {
    check({any(std::array{1, 2, 3, 4, 5, 6, 8, 11, 16, 17, 49, 97}), any(std::array{1, 3, 8, 15, 16, 33, 64, 65, 130}),
           any(std::array{0, 1, 2, 7, 16, 31, 32, 33, 66}), operand(), operand(), operand(),
           any(std::array{Bias::none, Bias::one_row, Bias::one_column, Bias::full}),
           any(std::array{Activation::none, Activation::relu, Activation::silu, Activation::gelu,
                          Activation::gelu_tanh})});
  }
}

TEST_P(Gemm, EachHeightHasItsKernels) {
  for (const DType dtype : kFloatTypes) {
    for (Index m = 1; m <= 18; ++m) check({m, 19 + 5 * m, 12, {dtype}, {dtype, Layout::transposed}});
  }
}

TEST_P(Gemm, DepthBeyondOneBlock) {
  // Even one panel of half-precision values then overfills the cache.
  const Threads threads(1);
  const Index width = gemm::panel_width();
  const Index depth = l2_cache_bytes() / (2 * width) + 2;
  for (const DType dtype : kFloatTypes) {
    check({3, width + 1, depth, {dtype}, {dtype, Layout::transposed}, {}, Bias::one_row});
  }
  check({2, width, depth + 1, {DType::bf16}, {DType::bf16}});
}

TEST_P(Gemm, ManyRowsAndDepthBeyondOneBlock) {
  const Threads threads(1);
  const Index depth = l2_cache_bytes() / (Index{4} * 256) + 1;
  check({100, 256, depth, {DType::f16}, {DType::bf16, Layout::transposed}, {}, Bias::one_row, Activation::relu});
}

TEST_P(Gemm, ATransposedOrOddAIsRearrangedInGroups) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const Layout layout : {Layout::transposed, Layout::contiguous})
      check({101, 70, 1051, {dtype, layout}, {dtype}});
  }
}

TEST_P(Gemm, ThinProducts) {
  for (const DType dtype : kFloatTypes) {
    check({15, 4101, 7, {dtype, Layout::transposed}, {dtype}, {dtype}, Bias::full});
    check({301, 9, 70, {dtype, Layout::transposed}, {dtype}});
  }
}

TEST_P(Gemm, PanelsServeAsTheirTranspose) {
  const Threads threads(1);
  const Index depth = l2_cache_bytes() / 1024 + 67;
  for (const DType dtype : kFloatTypes) {
    const Tensor a = Tensor::random({3, depth}, dtype);
    const Tensor b = Tensor::random({depth, 257}, dtype);
    const Tensor c = Tensor::nans({3, 257});
    const Tensor panels = packed(b.matrix().transposed());
    gemm::run({.a = a.matrix(),
               .b = {panels.data, dtype, depth, 257},
               .c = c.matrix(),
               .b_is_packed = true,
               .packed_transposed = true});
    EXPECT_TRUE(is_close(c, product(a, b), product_tolerance(depth))) << dtype;
  }
}

TEST_P(Gemm, SidesBeyondOneBlock) {
  for (const int count : {1, 3, 32}) {
    const Threads threads(count);
    check({1201, 19, 22, {DType::bf16}, {DType::bf16}, {DType::bf16}, Bias::one_column});
    check({2, 2101, 33, {}, {}, {}, Bias::one_row});
    check({2, 2101, 33, {}, {DType::f16, Layout::transposed}, {}, Bias::full});
    check({130, 150, 70, {}, {DType::f32, Layout::transposed}});
  }
}

TEST_P(Gemm, EmptyResultsTouchNothing) {
  const Tensor operand = Tensor::random({4, 4});
  const Tensor c = Tensor::nans({0, 4});
  gemm::run({c.matrix(), operand.matrix(), c.matrix()});
  gemm::run({operand.matrix(), c.matrix().transposed(), c.matrix().transposed()});
  EXPECT_TRUE(c.gaps_are_intact());
}

TEST_P(Gemm, AnInfinityStaysInItsRowAndColumn) {
  constexpr Index kRows = 3;
  constexpr Index kCols = 21;
  for (const DType dtype : kFloatTypes) {
    // An odd depth is padded, and zero times infinity would be NaN.
    Tensor a = Tensor::random({kRows, 9}, dtype, Layout::contiguous, 0.5, 1);
    Tensor b = Tensor::random({9, kCols}, dtype, Layout::transposed, 0.5, 1);
    for (Tensor* operand : {&a, &b}) {
      std::vector<double> values = operand->values();
      values.back() = std::numeric_limits<double>::infinity();
      operand->assign(values);
    }
    const Tensor panels = packed(b.matrix());
    for (const bool is_packed : {false, true}) {
      const Tensor c = Tensor::nans({kRows, kCols});
      const MatrixView right = is_packed ? MatrixView{panels.data, dtype, 9, kCols} : b.matrix();
      gemm::run({.a = a.matrix(), .b = right, .c = c.matrix(), .b_is_packed = is_packed});
      const std::vector<double> values = c.values();
      for (Index index = 0; index < kRows * kCols; ++index) {
        const bool reached = index / kCols == kRows - 1 || index % kCols == kCols - 1;
        ASSERT_TRUE(reached ? std::isinf(values[index]) : std::isfinite(values[index])) << dtype << ", " << index;
      }
    }
  }
}

TEST_P(Gemm, PackingFollowsTheWrittenLayout) {
  const Index width = gemm::panel_width();
  const Index cols = 2 * width + 3;
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : kLayouts) {
      for (const Index depth : {1, 6, 37}) {
        const Tensor b = Tensor::random({depth, cols}, dtype, layout);
        const std::vector<double> values = b.values();
        const Index run = dtype == DType::bf16 ? 2 : 1;
        const Index panel_size = round_up(depth, run) * width;
        std::vector<double> expected(3 * panel_size);
        for (Index k = 0; k < depth; ++k) {
          for (Index col = 0; col < cols; ++col) {
            expected[col / width * panel_size + (k / run * width + col % width) * run + k % run] =
                values[k * cols + col];
          }
        }
        ASSERT_TRUE(is_close(packed(b.matrix()), expected, 0)) << dtype << ", " << layout << ", depth " << depth;
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
