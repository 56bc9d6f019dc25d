// Products that run as one job: batches, and groups along M or K.

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <vector>

#include "fixtures.h"
#include "gemm_checks.h"

namespace tegula::test {
namespace {

constexpr std::array kDense = {Layout::contiguous, Layout::transposed};

// Appends these rows of a [.., m, k] times these of b [.., k, n], summed over `depth`.
void append_product(std::vector<double>& c, const double* a, const double* b, Range rows, Range depth, Index k,
                    Index n) {
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index col = 0; col < n; ++col) {
      double sum = 0;
      for (Index at = depth.begin; at < depth.end; ++at) sum += a[row * k + at] * b[at * n + col];
      c.push_back(sum);
    }
  }
}

// a [2, 1, m, k] times b [3, k, n].
void check_batch(Index m, Index n, Index k, DType dtype, Layout a_layout, Layout b_layout) {
  const Tensor a = Tensor::random({2, m, k}, dtype, a_layout);
  const Tensor b = Tensor::random({3, k, n}, dtype, b_layout);
  const std::vector<double> left = a.values();
  const std::vector<double> right = b.values();
  Expected expected{{6, m, n}, dtype, Layout::contiguous, {}};
  for (Index item = 0; item < 6; ++item) {
    append_product(expected.values, left.data() + item / 3 * m * k, right.data() + item % 3 * k * n, {0, m}, {0, k}, k,
                   n);
  }
  const std::array<gemm::BatchAxis, 2> axes{{{2, a.strides[0], 0, 3 * m * n}, {3, 0, b.strides[0], m * n}}};
  check_instances({.a = a.select(0, 0).matrix(), .b = b.select(0, 0).matrix(), .c = {}, .batches = axes}, expected);
}

struct Groups {
  std::vector<Index> ends;
  Index n;
  Index other;  // of M and K, the one that is not cut
  DType dtype = DType::f32;
  Layout a_layout = Layout::contiguous;
  Layout b_layout = Layout::contiguous;
  bool is_packed = false;

  Index count() const { return static_cast<Index>(ends.size()); }
  Range group(Index index) const { return {index == 0 ? 0 : ends[index - 1], ends[index]}; }
};

std::set<std::string> check_slices_of_m(const Groups& test, Blocks blocks) {
  const Index k = test.other;
  const Tensor a = Tensor::random({test.ends.back(), k}, test.dtype, test.a_layout);
  const Tensor b = Tensor::random({test.count(), k, test.n}, test.dtype, test.b_layout);
  const Index width = gemm::panel_width();
  const Tensor panels = Tensor::nans({test.count(), round_up(test.n, width), gemm::panel_depth(b.dtype, k)}, b.dtype);
  const std::vector<double> left = a.values();
  const std::vector<double> right = b.values();
  Expected expected{{test.ends.back(), test.n}, test.dtype, Layout::contiguous, {}};
  for (Index group = 0; group < test.count(); ++group) {
    append_product(expected.values, left.data(), right.data() + group * k * test.n, test.group(group), {0, k}, k,
                   test.n);
    gemm::pack(panels.select(0, group).data, b.select(0, group).matrix());
  }
  const std::array axes{gemm::BatchAxis{test.count(), 0, (test.is_packed ? panels : b).strides[0], 0}};
  return check_instances({.a = a.matrix(),
                          .b = test.is_packed ? MatrixView{panels.data, b.dtype, k, test.n} : b.select(0, 0).matrix(),
                          .c = {},
                          .b_is_packed = test.is_packed,
                          .batches = axes,
                          .slicing = gemm::Slicing::m,
                          .ends = test.ends},
                         expected, blocks);
}

std::set<std::string> check_slices_of_k(const Groups& test, Blocks blocks) {
  const Index m = test.other;
  const Index k = test.ends.back() + 3;
  const Tensor a = Tensor::random({m, k}, test.dtype, test.a_layout);
  const Tensor b = Tensor::random({k, test.n}, test.dtype, test.b_layout);
  const std::vector<double> left = a.values();
  const std::vector<double> right = b.values();
  Expected expected{{test.count(), m, test.n}, test.dtype, Layout::contiguous, {}};
  for (Index group = 0; group < test.count(); ++group) {
    append_product(expected.values, left.data(), right.data(), {0, m}, test.group(group), k, test.n);
  }
  const std::array axes{gemm::BatchAxis{test.count(), 0, 0, m * test.n}};
  return check_instances(
      {.a = a.matrix(), .b = b.matrix(), .c = {}, .batches = axes, .slicing = gemm::Slicing::k, .ends = test.ends},
      expected, blocks);
}

TEGULA_SUITE_ON_EACH_ISA(GemmBatches);

TEST_P(GemmBatches, OperandsAreBroadcast) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout a_layout : kDense) {
      for (const Layout b_layout : kDense) {
        check_batch(3, 16, 5, dtype, a_layout, b_layout);
        check_batch(19, 7, 66, dtype, a_layout, b_layout);
      }
    }
  }
  check_batch(2, 3, 0, DType::f32, Layout::contiguous, Layout::contiguous);
}

TEST_P(GemmBatches, ItemsAreSharedOrDealtWhole) {
  for (const int count : {1, 4, 16}) {
    const Threads threads(count);
    check_batch(33, 70, 260, DType::bf16, Layout::contiguous, Layout::transposed);
  }
}

TEST_P(GemmBatches, EveryGroupedInstanceTakesEmptyThinAndTallGroups) {
  std::set<std::string> ran;
  for (const DType dtype : kFloatTypes) {
    for (const Layout a_layout : kDense) {
      for (const Layout b_layout : kDense) {
        Groups test{{0, 1, 1, 4, 23, 23}, 19, 67, dtype, a_layout, b_layout};
        ran.merge(check_slices_of_m(test, Blocks::all));
        ran.merge(check_slices_of_k(test, Blocks::all));
        test.is_packed = true;
        if (b_layout == Layout::contiguous) ran.merge(check_slices_of_m(test, Blocks::all));
      }
    }
  }
  for (const gemm::Instance& instance : gemm::manifest()) {
    if (instance.family->slicing == gemm::Slicing::none || !is_float(instance.b.dtype.value_or(DType::f32))) continue;
    EXPECT_TRUE(ran.contains(instance.name)) << instance.name;
  }
}

TEST_P(GemmBatches, GroupsSpanBlocksAndThreads) {
  for (const int count : {1, 5}) {
    const Threads threads(count);
    for (const Layout layout : kDense) {
      const Groups test{{2, 2, 71, 72, 133}, 131, 70, DType::bf16, Layout::contiguous, layout};
      for (const Blocks blocks : {Blocks::first, Blocks::tiny}) {
        check_slices_of_m(test, blocks);
        check_slices_of_k(test, blocks);
      }
    }
  }
}

TEST_P(GemmBatches, OneLargeGroupIsSharedAmongTheThreads) {
  const Threads threads(4);
  check_slices_of_m({{0, 120, 121}, 130, 64}, Blocks::first);
  ASSERT_FALSE(threads.phases().empty());
  EXPECT_EQ(std::ranges::min(threads.phases()), 4);
}

}  // namespace
}  // namespace tegula::test
