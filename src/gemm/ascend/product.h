#pragma once

// What every Ascend instance of the product takes.

#include "npu/matrix.h"

namespace tegula::npu {

// What the groups of a product cut. See GroupedMatmulParams.
enum class Groups : std::uint8_t { none, m, k };

struct Product {
  // A batch, or one for each group where they differ. A repacked operand has a panel for each block of its columns.
  Matrices a, b, c;
  Matrix ends{};                        // [1, G], for groups
  Matrix a_scale{}, b_scale{}, bias{};  // one row each, for int8; the bias is optional
  Index depth = 0;
  Index tile_rows = 0, tile_cols = 0;  // the instance's
  Workspace workspace{};

  AICORE Pieces tiles(Index rows) const { return {rows, c.first.cols, tile_rows, tile_cols}; }
  // Groups along m make at most this many.
  AICORE Index tasks() const {
    return c.count() * tiles(c.first.rows).count() + (c.count() == 1 ? ends.cols * tiles(1).count() : 0);
  }
  AICORE Matrix slot(SlotLayout& layout) const { return layout.take(tile_rows, tile_cols, DType::i32); }
};

}  // namespace tegula::npu
