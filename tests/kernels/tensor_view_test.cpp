#include "core/tensor_view.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <numeric>

namespace tegula::test {
namespace {

// A [2, 3, 4] tensor in which each element holds its offset.
class View : public testing::Test {
 protected:
  View() { std::iota(memory.begin(), memory.end(), 0.0f); }

  static float at(const MatrixView& matrix, Index row, Index col) { return *static_cast<float*>(matrix.at(row, col)); }

  std::array<float, 24> memory{};
  TensorView view = TensorView::contiguous(memory.data(), DType::f32, {2, 3, 4});
};

TEST_F(View, ADefaultOneStandsForNone) {
  EXPECT_FALSE(TensorView{});
  EXPECT_TRUE(TensorView::contiguous(nullptr, DType::f32, {0}));
}

TEST_F(View, SelectDropsADimension) {
  const MatrixView matrix = view.select(1, 2).matrix();
  EXPECT_EQ(matrix.rows, 2);
  EXPECT_EQ(matrix.cols, 4);
  EXPECT_EQ(at(matrix, 1, 3), 23);
}

TEST_F(View, UnsqueezeInsertsADimension) {
  const TensorView longer = view.unsqueezed(1);
  EXPECT_EQ(longer.rank, 4);
  EXPECT_EQ(longer.sizes, (decltype(view.sizes){2, 1, 3, 4}));
  EXPECT_EQ(longer.select(1, 0).strides, view.strides);
}

TEST_F(View, UnflattenSplitsADimension) {
  const TensorView split = view.unflattened(2, 2, 2);
  EXPECT_EQ(split.sizes, (decltype(view.sizes){2, 3, 2, 2}));
  EXPECT_EQ(at(split.matrix_at(1, 2), 1, 0), 22);
}

TEST_F(View, AVectorIsOneRow) {
  const MatrixView row = view.select(2, 1).select(0, 1).matrix();
  EXPECT_EQ(row.rows, 1);
  EXPECT_EQ(row.cols, 3);
  EXPECT_EQ(at(row, 0, 2), 21);
}

TEST_F(View, BlocksAndTransposesCompose) {
  const MatrixView block = view.select(0, 1).matrix().row_range({1, 3}).col_range({1, 4}).transposed();
  EXPECT_EQ(block.rows, 3);
  EXPECT_EQ(block.cols, 2);
  EXPECT_EQ(at(block, 2, 1), 23);
}

TEST_F(View, ARunOfRowsEndsWhereTheSpacingChanges) {
  const TensorView swapped = view.transposed(0, 1);
  EXPECT_EQ(swapped.row_count(), 6);
  EXPECT_EQ(swapped.row_length(), 4);
  EXPECT_EQ(swapped.row_run({3, 6}).rows, 1);
  EXPECT_EQ(swapped.row_run({2, 3}).rows, 1);
  const MatrixView run = swapped.row_run({2, 6});
  EXPECT_EQ(run.rows, 2);
  EXPECT_EQ(at(run, 0, 0), 4);
  EXPECT_EQ(at(run, 1, 3), 19);
}

TEST_F(View, OffsetsHave64BitsAndCountElements) {
  const MatrixView huge{memory.data(), DType::bf16, 1 << 20, 1 << 20, 1 << 20, 1};
  const auto address = [&](Index row) { return reinterpret_cast<std::uintptr_t>(huge.at(row, 0)); };
  EXPECT_EQ(address(1 << 12) - address(0), std::uintptr_t{1} << 33);
}

TEST_F(View, IntegersHaveEitherWidthAndAnyStride) {
  std::array<std::int32_t, 4> narrow = {1, 2, -3, 4};
  std::array<std::int64_t, 4> wide = {1, 2, Index{1} << 40, 4};
  EXPECT_EQ(TensorView::contiguous(narrow.data(), DType::i32, {2, 2}).select(1, 0).integer(1), -3);
  EXPECT_EQ(TensorView::contiguous(wide.data(), DType::i64, {2, 2}).select(1, 0).integer(1), Index{1} << 40);
}

TEST(Share, CutsEvenlyAtWholeUnits) {
  for (const Index total : {0, 1, 15, 16, 100, 1001}) {
    for (const Index parts : {1, 3, 7, 200}) {
      for (const Index unit : {1, 16}) {
        Index covered = 0;
        for (Index part = 0; part < parts; ++part) {
          const Range range = share(total, parts, part, unit);
          ASSERT_EQ(range.begin, covered);
          ASSERT_GE(range.size(), 0);
          ASSERT_LE(range.size(), round_up(ceil_div(total, parts), unit));
          ASSERT_EQ(range.begin % unit, 0);
          covered = range.end;
        }
        EXPECT_EQ(covered, total);
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
