#include <cstdint>
#include <stdexcept>

#include "fixtures.h"
#include "indexing/rearrange/kernel.h"
#include "tensor.h"

namespace tegula::test {
namespace {

TEGULA_SUITE_ON_EACH_ISA(Rearrange);

using Numbers = std::vector<double>;

Tensor vector_of(const Numbers& values, DType dtype) {
  return Tensor::of(values, {std::ssize(values)}, dtype, Layout::scattered);
}
Tensor floats(const Numbers& values) { return vector_of(values, DType::f32); }
Tensor integers(const Numbers& values) { return vector_of(values, DType::i64); }

// Allocates a result whose length the kernel decides.
auto into(Tensor& result, DType dtype, const Shape& row = {}) {
  return [&result, dtype, row](Index rows) -> TensorView {
    Shape shape = row;
    shape.insert(shape.begin(), rows);
    return result = Tensor::nans(shape, dtype);
  };
}

TEST_P(Rearrange, PaddingIsAddedAndRemoved) {
  for (const Layout layout : kLayouts) {
    const Tensor values = Tensor::of({1, 2, 3, 4, 5, 6}, {3, 2}, DType::f32, layout), padded = Tensor::nans({3, 2, 2});
    nested_add_pad({values, integers({0, 1, 1, 3}), floats({9}), padded});
    EXPECT_EQ(padded.values(), Numbers({1, 2, 9, 9, 9, 9, 9, 9, 3, 4, 5, 6}));
    Tensor again;
    nested_remove_pad({padded, integers({1, 0, 2}), into(again, DType::f32, {2})});
    EXPECT_EQ(again.values(), values.values());
  }
}

TEST_P(Rearrange, EachSegmentMeetsItsOwnOperand) {
  const Tensor out = Tensor::nans({3, 1});
  nested_binary_op(
      {Tensor::of({1, 2, 3}, {3, 1}), integers({0, 2, 2, 3}), Tensor::of({5, 6, 7}, {3, 1, 1}), out, true});
  EXPECT_EQ(out.values(), Numbers({5, 10, 21}));
  Tensor products;
  const Tensor sizes = Tensor::of({1, 2, 1, 2, 1, 2}, {2, 3}, DType::i64);
  nested_bmm({floats({1, 2, 3, 4}), floats({5, 6, 7, 8}), sizes, into(products, DType::f32)});
  EXPECT_EQ(products.values(), Numbers({17, 21, 24, 28, 32}));
}

TEST_P(Rearrange, MasksPartRowsAndJoinThemAgain) {
  constexpr Index kRows = 131;
  const Tensor data = Tensor::random({kRows, 1}, DType::f16, Layout::padded);
  std::vector<std::uint8_t> bytes(2 * kRows);
  for (Index row = 0; row < kRows; ++row) bytes[row % 3 == 0 ? row : kRows + row] = 1;
  const TensorView masks = TensorView::contiguous(bytes.data(), DType::i8, {2, kRows});
  Numbers parted, counts;
  for (const Index part : {0, 1}) {
    Tensor kept, positions;
    boolean_mask({data, masks.select(0, part), into(kept, DType::f16, {1}), into(positions, DType::i64)});
    EXPECT_EQ(positions.values().back(), part == 0 ? 129 : 130);
    for (const double value : kept.values()) parted.push_back(value);
    counts.push_back(kept.sizes[0]);
  }
  const Tensor joined = Tensor::nans({kRows}, DType::f16);
  boolean_unmask({vector_of(parted, DType::f16), masks, integers(counts), joined});
  EXPECT_EQ(joined.values(), data.values());
}

TEST_P(Rearrange, SparseVectorsAreMatchedByIndex) {
  const Tensor indices = integers({1, 4, 6}), values = floats({2, 3, 4}), out = Tensor::nans({4});
  Tensor shared, products;
  sparse_intersect({{indices, values},
                    {integers({0, 4, 5, 6}), floats({9, 5, 9, 6})},
                    into(shared, DType::i64),
                    into(products, DType::f32)});
  EXPECT_EQ(shared.values(), Numbers({4, 6}));
  EXPECT_EQ(products.values(), Numbers({15, 24}));
  sparse_projection({{indices, values}, integers({0, 4, 4, 7}), out});
  EXPECT_EQ(out.values(), Numbers({0, 3, 3, 0}));
  sparse_gather({values, integers({2, -1, 3, 0}), out});
  EXPECT_EQ(out.values(), Numbers({4, 0, 0, 2}));
}

TEST_P(Rearrange, PivotsAreSwapsInTurn) {
  const Tensor out = Tensor::nans({1, 3}, DType::i64);
  unpack_pivots({vector_of({3, 3}, DType::i32), out});
  EXPECT_EQ(out.values(), Numbers({2, 0, 1}));
}

TEST_P(Rearrange, BadValuesAreRefusedBeforeAnyWrite) {
  const Tensor padded = Tensor::of({7, 7}, {1, 2, 1}), order = Tensor::of({7, 7}, {1, 2}, DType::i64);
  EXPECT_THROW(nested_add_pad({Tensor::of({1}, {1, 1}), integers({0, 2}), floats({0}), padded}), std::invalid_argument);
  EXPECT_THROW(unpack_pivots({vector_of({1, 3}, DType::i32), order}), std::invalid_argument);
  EXPECT_EQ(padded.values(), Numbers({7, 7}));
  EXPECT_EQ(order.values(), Numbers({7, 7}));
}

}  // namespace
}  // namespace tegula::test
