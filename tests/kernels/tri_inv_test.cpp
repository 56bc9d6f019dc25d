#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "fixtures.h"
#include "linear_attention/tri_inv/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(TriInv);

constexpr std::array kMethods = {InverseMethod::column_sweep, InverseMethod::recursive, InverseMethod::newton_schulz,
                                 InverseMethod::neumann};

bool is_inside(Index row, Index col, bool upper) { return upper ? col > row : col < row; }

// Small enough for every method.
Tensor mild(const Shape& shape, DType dtype = DType::f32, Layout layout = Layout::contiguous) {
  const double bound = 2.0 / static_cast<double>(shape.back() + 8);
  return Tensor::random(shape, dtype, layout, -bound, bound);
}

// Replaces all but the triangle of each [n, n] matrix.
void fill_the_rest(Tensor& m, bool upper, double value) {
  const Index n = m.row_length();
  std::vector<double> values = m.values();
  for (Index at = 0; at < std::ssize(values); ++at) {
    if (!is_inside(at / n % n, at % n, upper)) values[at] = value;
  }
  m.assign(values);
}

// The inverses of m [..., S, n], in chunks of these lengths.
std::vector<double> inverses(const Tensor& m, bool upper, const std::vector<Index>& lengths) {
  const Index n = m.row_length();
  const std::vector<double> values = m.values();
  std::vector<double> x(values.size());
  for (Index first = 0, chunk = 0; first < std::ssize(values); ++chunk) {
    const Index length = lengths[chunk % lengths.size()];
    for (Index turn = 0; turn < length; ++turn) {
      const Index row = upper ? length - 1 - turn : turn;
      x[first + row * n + row] = 1;
      for (Index pivot = 0; pivot < length; ++pivot) {
        for (Index col = 0; col < length && is_inside(row, pivot, upper); ++col) {
          x[first + row * n + col] -= values[first + row * n + pivot] * x[first + pivot * n + col];
        }
      }
    }
    first += length * n;
  }
  return x;
}

TriInvParams params_for(const Tensor& m, const Tensor& out, bool upper, InverseMethod method) {
  const MatrixPart part = upper ? MatrixPart::upper : MatrixPart::lower;
  return {.m = m, .out = out, .part = part, .method = method, .steps = 11, .scale = 4};
}

TEST_P(TriInv, EachMethodInvertsOneTriangleAndIgnoresTheRest) {
  Index turn = 0;
  for (const InverseMethod method : kMethods) {
    for (const auto& [count, n] : {std::pair<Index, Index>{1, 1}, {70, 2}, {19, 7}, {3, 16}, {2, 37}, {2, 48}}) {
      for (const bool upper : {false, true}) {
        const Layout layout = kLayouts[++turn / 3 % kLayouts.size()];
        Tensor m = mild({1, count, n, n}, kFloatTypes[turn % 3], layout);
        fill_the_rest(m, upper, NAN);
        for (const Tensor& out : {Tensor::nans({1, count, n, n}), Tensor::nans({1, count, n, n}, m.dtype, layout)}) {
          tri_inv(params_for(m, out, upper, method));
          ASSERT_TRUE(is_close(out, inverses(m, upper, {n}), 1e-6))
              << "method " << static_cast<int>(method) << ", n " << n << ", " << m.dtype << ", " << layout;
        }
      }
    }
  }
}

TEST_P(TriInv, OneLargeMatrixUsesEveryThread) {
  for (const InverseMethod method : {InverseMethod::column_sweep, InverseMethod::recursive}) {
    const bool upper = method == InverseMethod::recursive;
    const Tensor m = mild({1, 1, 261, 261});
    const Tensor out = Tensor::nans({1, 1, 261, 261});
    const Threads threads(4);
    tri_inv(params_for(m, out, upper, method));
    EXPECT_TRUE(is_close(out, inverses(m, upper, {261}), 1e-6));
    EXPECT_NE(std::ranges::count(threads.phases(), 4), 0);
  }
}

TEST_P(TriInv, ShortChunksInvertTheirOwnColumns) {
  for (const auto& [n, method] : {std::pair<Index, InverseMethod>{20, InverseMethod::column_sweep},
                                  {130, InverseMethod::column_sweep},
                                  {20, InverseMethod::recursive}}) {
    for (const bool upper : {false, true}) {
      const Tensor m = mild({1, 2, n + 21, n}, DType::f16);
      const Tensor out = Tensor::nans({1, 2, n + 21, n});
      std::array<Index, 4> ends = {0, 3, 3, n + 21};
      TriInvParams params = params_for(m, out, upper, method);
      params.cu_seqlens = TensorView::contiguous(ends.data(), DType::i64, {4});
      tri_inv(params);
      ASSERT_TRUE(is_close(out, inverses(m, upper, {3, n, 18}), 1e-6)) << "n " << n << ", upper " << upper;
      ++ends.back();
      EXPECT_THROW(tri_inv(params), std::invalid_argument);
    }
  }
}

TEST_P(TriInv, TheWholeMatrixMayBeEitherTriangle) {
  for (const InverseMethod method : {InverseMethod::newton_schulz, InverseMethod::neumann}) {
    for (const bool upper : {false, true}) {
      Tensor m = mild({1, 1, 35, 35});
      fill_the_rest(m, upper, 0);
      const Tensor out = Tensor::nans({1, 1, 35, 35});
      TriInvParams params = params_for(m, out, upper, method);
      params.part = MatrixPart::whole;
      tri_inv(params);
      EXPECT_TRUE(is_close(out, inverses(m, upper, {35}), 1e-6));
    }
  }
}

TEST_P(TriInv, TheGradientIsATriangleOfTwoProducts) {
  for (const Index n : {1, 9, 50}) {
    for (const bool upper : {false, true}) {
      const Tensor m = mild({1, n, n}, DType::bf16);
      Tensor d_out = Tensor::random({1, n, n}, DType::f32, Layout::padded);
      fill_the_rest(d_out, upper, NAN);
      const Tensor d_m = Tensor::nans({1, n, n});
      tri_inv_backward({m, d_out, d_m, upper});

      const std::vector<double> x = inverses(m, upper, {n});
      const std::vector<double> seeds = d_out.values();
      std::vector<double> halfway(x.size());
      std::vector<double> expected(x.size());
      for (Index at = 0; at < n * n; ++at) {
        for (Index k = 0; k < n; ++k) {
          if (is_inside(k, at % n, upper)) halfway[at] += x[k * n + at / n] * seeds[k * n + at % n];
        }
      }
      for (Index at = 0; at < n * n; ++at) {
        for (Index k = 0; k < n && is_inside(at / n, at % n, upper); ++k) {
          expected[at] -= halfway[at / n * n + k] * x[at % n * n + k];
        }
      }
      ASSERT_TRUE(is_close(d_m, expected, 2e-6)) << "n " << n << ", upper " << upper;
    }
  }
}

}  // namespace
}  // namespace tegula::test
