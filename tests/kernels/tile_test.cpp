#include "tile/tile.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "fixtures.h"
#include "simd_functions.h"
#include "tensor.h"

namespace tegula::test {
namespace {

// Below, at and beyond each vector length.
constexpr std::array<Index, 9> kSizes = {0, 1, 3, 4, 7, 8, 16, 17, 35};

std::vector<double> values_of(const Tile& tile) {
  std::vector<double> values;
  for (Index row = 0; row < tile.rows; ++row) values.insert(values.end(), tile[row], tile[row] + tile.cols);
  return values;
}

Tile tile_of(Scratch& scratch, const Tensor& tensor) {
  const Tile tile = Tile::uninitialised(scratch, tensor.row_count(), tensor.row_length());
  const std::vector<double> values = tensor.values();
  for (Index row = 0; row < tile.rows; ++row) std::copy_n(values.data() + row * tile.cols, tile.cols, tile[row]);
  return tile;
}

// Scratch memory starts as NaN.
Index count_written(const Tile& tile) {
  return std::count_if(tile.data, tile[tile.rows], [](float x) { return !std::isnan(x); });
}

void for_each_matrix(FunctionRef<void(const Shape&, DType, Layout)> check) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : kLayouts) {
      for (const Index rows : kSizes) {
        for (const Index cols : kSizes) {
          SCOPED_TRACE(testing::Message() << rows << " x " << cols << ", " << dtype << ", " << layout);
          ASSERT_NO_FATAL_FAILURE(check({rows, cols}, dtype, layout));
        }
      }
    }
  }
}

void check_mma(Index rows, Index cols, Index depth, Layout layout, tile::Update::Kind kind) {
  SCOPED_TRACE(testing::Message() << rows << " x " << cols << " x " << depth << ", " << layout << ", update " << +kind);
  const Tensor a = Tensor::random({rows, depth}, DType::f32, layout);
  const Tensor b = Tensor::random({depth, cols});
  const Tensor scales = Tensor::random({rows});
  const auto* row_scales = static_cast<const float*>(scales.data);

  Scratch scratch;
  const Tile c = Tile::uninitialised(scratch, rows + 1, cols);
  std::vector<double> expected = product(a, b);
  if (kind != tile::Update::overwrite) {
    tile::load(c, Tensor::random({rows, cols}).matrix());
    for (Index index = 0; index < rows * cols; ++index) {
      expected[index] += c[index / cols][index % cols] * (kind == tile::Update::add ? 1.0 : row_scales[index / cols]);
    }
  }
  const Tile right = Tile::zeros(scratch, depth, cols);
  tile::load(right, b.matrix());
  tile::mma(c, a.matrix(), right, kind == tile::Update::scale_and_add ? tile::Update(row_scales) : kind);

  Tensor actual = Tensor::nans({rows, cols});
  actual.assign(values_of(c));
  ASSERT_TRUE(is_close(actual, expected, product_tolerance(depth)));
  ASSERT_EQ(count_written(c.row_range({rows, rows + 1})), 0);
}

TEGULA_SUITE_ON_EACH_ISA(Tiles);

TEST_P(Tiles, LoadFillsTheCornerAndNothingElse) {
  for_each_matrix([](const Shape& shape, DType dtype, Layout layout) {
    const Tensor source = Tensor::random(shape, dtype, layout);
    Scratch scratch;
    const Tile tile = Tile::uninitialised(scratch, shape[0] + 1, shape[1] + 1);
    tile::load(tile, source.matrix());
    ASSERT_EQ(values_of(tile.corner(shape[0], shape[1])), source.values());
    ASSERT_EQ(count_written(tile), shape[0] * shape[1]);
  });
}

TEST_P(Tiles, StoreRoundsOnceAndWritesNothingElse) {
  for_each_matrix([](const Shape& shape, DType dtype, Layout layout) {
    const Tensor source = Tensor::random(shape);
    const Tensor destination = Tensor::nans(shape, dtype, layout);
    Scratch scratch;
    tile::store(destination.matrix(), tile_of(scratch, source));
    ASSERT_TRUE(is_close(destination, source.values(), 0));
  });
}

TEST_P(Tiles, LoadRepeatsAlongAStrideOfZero) {
  std::array<float, 3> values = {1, 2, 3};
  const MatrixView repeated{values.data(), DType::f32, 2, 3, 0, 1};
  Scratch scratch;
  const Tile tile = Tile::zeros(scratch, 3, 3);
  tile::load(tile, repeated);
  EXPECT_EQ(values_of(tile.corner(2, 3)), (std::vector<double>{1, 2, 3, 1, 2, 3}));
  tile::load(tile, repeated.transposed());
  EXPECT_EQ(values_of(tile.corner(3, 2)), (std::vector<double>{1, 1, 2, 2, 3, 3}));
}

TEST_P(Tiles, Fp32KeepsItsBitsInsideATask) {
  // Denormals and signalling NaNs: packing moves pairs of bf16 as if they were fp32.
  for (const std::uint32_t first : {1, 0x7f800001}) {
    constexpr Index kSide = 19;
    std::vector<std::uint32_t> bits(kSide * kSide);
    std::vector<std::uint32_t> copy(bits.size());
    std::iota(bits.begin(), bits.end(), first);
    parallel_for(1, [&](Index) {
      Scratch scratch;
      const Tile tile = Tile::uninitialised(scratch, kSide, kSide);
      tile::load(tile, {bits.data(), DType::f32, kSide, kSide, 1, kSide});
      tile::store({copy.data(), DType::f32, kSide, kSide, 1, kSide}, tile);
    });
    EXPECT_EQ(copy, bits);
  }
}

TEST_P(Tiles, AStreamEndsWithItsRow) {
  constexpr Index kPacket = 32;
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : {Layout::contiguous, Layout::scattered}) {
      for (const Index length : {1, 31, 32, 33, 95}) {
        const Tensor source = Tensor::random({length}, dtype, layout);
        const Tensor destination = Tensor::nans({length}, dtype, layout);
        std::vector<float> loaded(round_up(length, kPacket), 1);
        for (Index col = 0; col < length; col += kPacket) {
          simd().load_packet(&loaded[col], source.matrix(), col);
          simd().store_packet(destination.matrix(), col, &loaded[col]);
        }
        std::vector<double> expected = source.values();
        ASSERT_TRUE(is_close(destination, expected, 0)) << dtype << ", " << layout << ", " << length;
        expected.resize(loaded.size());
        ASSERT_TRUE(std::ranges::equal(loaded, expected)) << dtype << ", " << layout << ", " << length;
      }
    }
  }
}

TEST_P(Tiles, MmaCanAddAnotherTileThanItsDestination) {
  constexpr Index kRows = 13;
  constexpr Index kCols = 85;
  Scratch scratch;
  const auto random_tile = [&](Index rows, Index cols) {
    const Tile tile = Tile::zeros(scratch, rows, cols);
    tile::load(tile, Tensor::random({rows, cols}).matrix());
    return tile;
  };
  const Tile a = random_tile(kRows, 5);
  const Tile b = random_tile(5, kCols);
  const Tile addend = random_tile(kRows, kCols);
  const Tile scales = random_tile(1, kRows);
  const Tile c = Tile::uninitialised(scratch, kRows, kCols);
  tile::mma(c, a, b, tile::Update(scales.data, addend.data));
  tile::mma(addend, a, b, tile::Update(scales.data));
  EXPECT_EQ(values_of(c), values_of(addend));
}

TEST(Prefetcher, AsksForEachLineOfDenseMatricesOnce) {
  const Tensor rows = Tensor::nans({3, 40}, DType::f32, Layout::padded);
  const Tensor columns = Tensor::nans({32, 5}, DType::bf16, Layout::transposed);
  const Tensor scattered = Tensor::nans({4, 4}, DType::f32, Layout::scattered);
  Prefetcher ahead;
  for (const Tensor& tensor : {rows, scattered, Tensor::nans({0, 4}), columns}) ahead.add(tensor.matrix());
  ahead.fetch(3 * 3 + 5 - 1);
  EXPECT_FALSE(ahead.is_empty());
  ahead.fetch(1);
  EXPECT_TRUE(ahead.is_empty());
}

TEST_P(Tiles, MmaFetchesAheadAsItWorks) {
  Scratch scratch;
  const Tile square = Tile::zeros(scratch, 32, 32);
  Prefetcher ahead;
  for (int copy = 0; copy < 20; ++copy) ahead.add(square.corner(2, 32));
  tile::mma(Tile::zeros(scratch, 64, 32), Tile::zeros(scratch, 64, 32), square, {}, &ahead);
  EXPECT_TRUE(ahead.is_empty());
}

TEST_P(Tiles, MmaCoversEveryMicroKernelAndUpdate) {
  for (const auto kind : {tile::Update::overwrite, tile::Update::add, tile::Update::scale_and_add}) {
    for (Index rows = 0; rows <= 19; ++rows) {
      for (const Index cols : {0, 1, 5, 9, 16, 17, 33, 64, 85}) {
        ASSERT_NO_FATAL_FAILURE(check_mma(rows, cols, 5, Layout::contiguous, kind));
      }
    }
    for (const Layout layout : kLayouts) {
      for (const Index depth : {0, 1, 130}) ASSERT_NO_FATAL_FAILURE(check_mma(13, 70, depth, layout, kind));
    }
  }
}

}  // namespace
}  // namespace tegula::test
