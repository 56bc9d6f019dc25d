#pragma once

// Steps compute on dense copies of their operands: in fp32 for floats, and in 64 bits for integers.

#include "ascend/compute/view.h"
#include "core/scratch.h"
#include "tile/tile.h"

namespace tegula::ascend {

template <class T>
struct Grid {
  T* data = nullptr;
  Index rows = 0, cols = 0, stride = 0;

  static Grid uninitialised(Scratch& scratch, Index rows, Index cols) {
    const Index stride = round_up(cols, Tile::kPadding);
    return {scratch.take<T>(rows * stride), rows, cols, stride};
  }

  T* operator[](Index row) const { return data + row * stride; }
};

inline Tile tile_of(const Grid<float>& grid) { return {grid.data, grid.rows, grid.cols, grid.stride}; }

// T is float, int64_t or uint64_t. Floats are read only as float, and integers are written only from integers, of which
// they keep the low bits.
template <class T>
Grid<T> read(Scratch& scratch, const View& view);
template <class T>
void write(const View& view, const Grid<T>& grid);

// Between views of one shape and element size.
void copy_bits(const View& to, const View& from);

// Calls function(T{}) with the type in which elements of this type are computed.
template <class Function>
void with_wide_type(Type type, Function function) {
  if (is_float(type)) return function(float{});
  type == Type::u64 ? function(std::uint64_t{}) : function(std::int64_t{});
}

template <class T, class Value>
void fill(const Grid<T>& grid, Value value) {
  for (Index row = 0; row < grid.rows; ++row) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8_t is a number here
    for (Index col = 0; col < grid.cols; ++col) grid[row][col] = static_cast<T>(value(row, col));
  }
}

}  // namespace tegula::ascend
