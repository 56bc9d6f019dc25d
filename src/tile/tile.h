#pragma once

// The vocabulary of CPU kernels: move a block of any tensor into an fp32 tile, compute there, and move the result out.
// These functions are compiled once for each instruction set, in libtegula, and go to the active one.

#include <cstdint>
#include <cstring>

#include "core/api.h"
#include "core/scratch.h"
#include "core/tensor_view.h"
#include "tile/prefetcher.h"

namespace tegula {

// A row-major fp32 matrix. Each row owns the memory up to the next multiple of the vector length, so vector loops need
// no tail. What lies in that padding means nothing.
struct Tile {
  // The longest vector of any instruction set, and a cache line.
  static constexpr Index kPadding = 16;

  float* data = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index stride = 0;

  static Tile uninitialised(Scratch& scratch, Index rows, Index cols) {
    const Index stride = round_up(cols, kPadding);
    return {scratch.take<float>(rows * stride), rows, cols, stride};
  }

  // The padding is zero too, and `load` leaves it so.
  static Tile zeros(Scratch& scratch, Index rows, Index cols) {
    if (rows == 0) return {nullptr, 0, cols, 0};
    const Tile tile = uninitialised(scratch, rows, cols);
    std::memset(tile.data, 0, rows * tile.stride * sizeof(float));
    return tile;
  }

  float* operator[](Index row) const { return data + row * stride; }
  Tile row_range(Range range) const { return {(*this)[range.begin], range.size(), cols, stride}; }
  // The range must start at a multiple of the vector length, and end at one or at the tile's edge.
  Tile col_range(Range range) const { return {data + range.begin, rows, range.size(), stride}; }
  Tile corner(Index height, Index width) const { return {data, height, width, stride}; }

  operator MatrixView() const { return {data, DType::f32, rows, cols, stride, 1}; }
  MatrixView transposed() const { return MatrixView(*this).transposed(); }
};

namespace tile {

// Converts `source` into the tile's top left corner, and writes nothing else. Any strides will do; a transposed view is
// moved by vector shuffles. From fp32, the bits are kept.
TEGULA_API void load(const Tile& tile, const MatrixView& source);

// Rounds the tile's top left corner into `destination`, and reads nothing else.
TEGULA_API void store(const MatrixView& destination, const Tile& tile);

// How a product meets what its destination holds.
struct Update {
  enum Kind : std::uint8_t { overwrite, add, scale_and_add };

  Kind kind = overwrite;
  // For scale_and_add: one factor for each row of the destination.
  const float* row_scales = nullptr;
  // Unless null, what is scaled in place of the destination's own contents. It has the same stride.
  const float* addend = nullptr;

  Update(Kind kind = overwrite) : kind(kind) {}
  explicit Update(const float* row_scales, const float* addend = nullptr)
      : kind(scale_and_add), row_scales(row_scales), addend(addend) {}
};

// c = a * b, c += a * b or c = diag(row_scales) * c + a * b. The shape is a.rows x b.cols, at c's top left corner.
// `a` is fp32 with any strides, so its transpose costs nothing. Overwriting does not read c, and the padding of c's
// rows may be written. There is no cache blocking: b should fit the second-level cache. Meanwhile, as much of
// `ahead` is fetched as the arithmetic hides.
TEGULA_API void mma(const Tile& c, const MatrixView& a, const Tile& b, Update update = {}, Prefetcher* ahead = nullptr);

}  // namespace tile
}  // namespace tegula
