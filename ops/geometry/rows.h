#pragma once

// Points, boxes and features are short rows, which kernels visit in any order.

#include <cstdint>
#include <cstring>
#include <limits>

#include "tile/tile.h"

namespace tegula::geometry {

// Results number rows in int32.
inline constexpr Index kMostRows = std::numeric_limits<std::int32_t>::max();

// Reads fp32 where it lies, and a half type from a converted copy.
class FloatRows {
 public:
  FloatRows(Scratch& scratch, const MatrixView& source) : view_(source) {
    if (source.dtype == DType::f32) return;
    const Tile columns = Tile::uninitialised(scratch, source.cols, source.rows);
    tile::load(columns, source.transposed());
    view_ = columns.transposed();
  }

  Index size() const { return view_.rows; }
  float operator()(Index row, Index col) const {
    return static_cast<const float*>(view_.data)[row * view_.row_stride + col * view_.col_stride];
  }

 private:
  MatrixView view_;
};

// Copies a row of floats, bit for bit, into dense memory. Pieces of a fixed size need no call.
TEGULA_INLINE void copy_row(void* destination, const MatrixView& source, Index row) {
  constexpr Index kPiece = 16;
  const Index size = size_of(source.dtype);
  const Index bytes = source.cols * size;
  auto* to = static_cast<std::byte*>(destination);
  const auto* from = static_cast<const std::byte*>(source.at(row, 0));
  const Index stride = source.col_stride;
  Index done = 0;
  for (; stride == 1 && done + kPiece <= bytes; done += kPiece) std::memcpy(to + done, from + done, kPiece);
  for (; size == 4 && done < bytes; done += 4) std::memcpy(to + done, from + done * stride, 4);
  for (; done < bytes; done += 2) std::memcpy(to + done, from + done * stride, 2);
}

}  // namespace tegula::geometry
