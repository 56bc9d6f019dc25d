#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>

#include "fixtures.h"
#include "matmul/grouped_matmul/kernel.h"
#include "matmul/matmul/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Matmul);
TEGULA_SUITE_ON_EACH_ISA(GroupedMatmul);

// Another view of the same memory.
Tensor viewed_as(Tensor tensor, const TensorView& view) {
  static_cast<TensorView&>(tensor) = view;
  return tensor;
}

Tensor matrix_at(const Tensor& batch, Index first, Index second) {
  return viewed_as(batch, batch.select(0, first % batch.sizes[0]).select(0, second % batch.sizes[1]));
}

void check_batch(const Tensor& a, const Tensor& b, const Tensor& out) {
  const auto axis = [&](int dim) {
    const auto stride = [dim](const Tensor& operand) { return operand.sizes[dim] == 1 ? 0 : operand.strides[dim]; };
    return gemm::BatchAxis{out.sizes[dim], stride(a), stride(b), out.strides[dim]};
  };
  matmul({a.matrix_at(0, 0), b.matrix_at(0, 0), out.matrix_at(0, 0), std::array{axis(0), axis(1)}});

  std::vector<double> expected;
  for (Index first = 0; first < out.sizes[0]; ++first) {
    for (Index second = 0; second < out.sizes[1]; ++second) {
      const std::vector<double> one = product(matrix_at(a, first, second), matrix_at(b, first, second));
      expected.insert(expected.end(), one.begin(), one.end());
    }
  }
  EXPECT_TRUE(is_close(out, expected, product_tolerance(a.sizes[3])));
}

// Which axes join the rows or the columns depends on what is shared, on the sizes that are 1, and on all the layouts.
TEST_P(Matmul, MatchesTheReferenceWhateverIsShared) {
  for (const auto& [m, k, n] : {std::array<Index, 3>{1, 9, 5}, {5, 9, 1}, {1, 9, 1}, {7, 19, 18}, {3, 0, 2}}) {
    for (int shared = 0; shared < 16; ++shared) {
      const auto size = [&](int bit, Index full) { return (shared >> bit & 1) != 0 ? 1 : full; };
      for (const Layout layout : kLayouts) {
        SCOPED_TRACE(testing::Message() << m << " x " << k << " x " << n << ", sharing " << shared << ", " << layout);
        const Tensor a = Tensor::random({size(0, 2), size(1, 3), m, k}, DType::bf16, layout);
        const Tensor b = Tensor::random({size(2, 2), size(3, 3), k, n}, DType::f32, layout);
        check_batch(a, b, Tensor::nans({2, 3, m, n}));
        check_batch(a, b, Tensor::nans({2, 3, m, n}, DType::f16, layout));
      }
    }
  }
}

template <std::size_t Groups>
TensorView view_of(std::array<std::int64_t, Groups>& ends) {
  return TensorView::contiguous(ends.data(), DType::i64, {Groups});
}

// A copy of the matrix with zeros outside these rows.
Tensor only_rows(const Tensor& matrix, Range rows) {
  std::vector<double> values = matrix.values();
  std::fill(values.begin(), values.begin() + rows.begin * matrix.sizes[1], 0);
  std::fill(values.begin() + rows.end * matrix.sizes[1], values.end(), 0);
  Tensor copy = Tensor::nans({matrix.sizes[0], matrix.sizes[1]});
  copy.assign(values);
  return copy;
}

TEST_P(GroupedMatmul, CutsTheRowsOrTheDepth) {
  std::array<std::int64_t, 5> ends{0, 13, 13, 14, 40};
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : kLayouts) {
      const Tensor tall = Tensor::random({45, 19}, dtype, layout);
      const Tensor weights = Tensor::random({5, 19, 21}, dtype, layout);
      const Tensor wide = Tensor::random({7, 45}, dtype, layout);
      std::vector<double> by_rows(Index{45} * 21);
      std::vector<double> by_depth;
      for (Index group = 0; group < 5; ++group) {
        const Tensor own = only_rows(tall, {group == 0 ? 0 : ends[group - 1], ends[group]});
        std::ranges::transform(by_rows, product(own, viewed_as(weights, weights.select(0, group))), by_rows.begin(),
                               std::plus{});
        std::ranges::copy(product(wide, own), std::back_inserter(by_depth));
      }

      const Tensor rows = Tensor::nans({45, 21}, dtype, layout);
      grouped_matmul({tall, weights, view_of(ends), rows});
      EXPECT_TRUE(is_close(rows, by_rows, product_tolerance(19))) << dtype << ", " << layout;
      const Tensor matrices = Tensor::nans({5, 7, 19}, dtype, layout);
      grouped_matmul({wide, tall, view_of(ends), matrices});
      EXPECT_TRUE(is_close(matrices, by_depth, product_tolerance(45))) << dtype << ", " << layout;
    }
  }
}

TEST_P(GroupedMatmul, RefusesBadEndsBeforeWriting) {
  const Tensor a = Tensor::random({6, 6});
  for (auto ends : {std::array<std::int64_t, 2>{4, 3}, {-1, 3}, {2, 7}}) {
    for (const auto& [b, out] : {std::array{Tensor::random({2, 6, 5}), Tensor::random({6, 5})},
                                 {Tensor::random({6, 5}), Tensor::random({2, 6, 5})}}) {
      const std::vector<double> before = out.values();
      EXPECT_THROW(grouped_matmul({a, b, view_of(ends), out}), std::invalid_argument);
      EXPECT_EQ(out.values(), before);
    }
  }
}

}  // namespace
}  // namespace tegula::test
