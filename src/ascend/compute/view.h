#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "ascend/addresses.h"
#include "ascend/chip.h"

namespace tegula::ascend {

constexpr Index size_of(Type type) { return std::array{4, 2, 2, 1, 1, 2, 2, 4, 4, 8, 8}[static_cast<int>(type)]; }
constexpr bool is_float(Type type) { return type < Type::i8; }
constexpr bool is_signed_integer(Type type) {
  return type == Type::i8 || type == Type::i16 || type == Type::i32 || type == Type::i64;
}

// Where a matrix's rows, or its columns, lie: evenly spaced within blocks, which are evenly spaced in turn. Every
// fractal layout has this form. Strides count bytes.
struct Axis {
  Index size = 0;
  Index stride = 0;
  Index block = 0;  // 0 if there is only one
  Index block_stride = 0;
  Index first = 0;  // the place of index 0 in its block

  Index offset(Index index) const {
    return block == 0 ? index * stride : (first + index) / block * block_stride + (first + index) % block * stride;
  }
  // How many indices from this one on are evenly spaced.
  Index run(Index index) const {
    return block == 0 ? size - index : std::min(size - index, block - (first + index) % block);
  }
};

struct View {
  Space space = Space::constant;
  Type type = Type::f32;
  int seat = -1;  // whose buffer it is in, if not the running core's
  // An offset in a buffer, the bits of a constant, or a pointer.
  Index address = 0;
  Axis rows, cols;

  static View constant(Type type, const void* value, Index rows, Index cols) {
    View view{Space::constant, type, -1, 0, {rows}, {cols}};
    std::memcpy(&view.address, value, size_of(type));
    return view;
  }
  static View dense(Space space, Type type, Index address, Index rows, Index cols) {
    return {space, type, -1, address, {rows, cols * size_of(type)}, {cols, size_of(type)}};
  }

  bool is_empty() const { return rows.size <= 0 || cols.size <= 0; }
  View transposed() const { return {space, type, seat, address, cols, rows}; }
  View window(Index row, Index col, Index height, Index width) const;
  View at_address(const void* pointer) const { return {space, type, seat, address_of(pointer), rows, cols}; }

  // For a view whose address is a pointer.
  std::byte* at(Index row, Index col) const { return pointer_to(address + rows.offset(row) + cols.offset(col)); }

  // From the first byte to the last.
  Range bounds() const;
};

// A tile's valid region.
View view_of(const TileOperand& tile, const Chip& chip);

// Calls visit(row, col, height, width) for rectangles that are evenly spaced in both views, which have one shape.
template <class Visit>
void for_each_block(const View& one, const View& other, Visit visit) {
  for (Index row = 0, height = 0; row < one.rows.size; row += height) {
    height = std::min(one.rows.run(row), other.rows.run(row));
    for (Index col = 0, width = 0; col < one.cols.size; col += width) {
      width = std::min(one.cols.run(col), other.cols.run(col));
      visit(row, col, height, width);
    }
  }
}

// Calls visit(Range) for ranges of addresses that together are exactly the view's bytes.
template <class Visit>
void for_each_run(View view, Visit visit) {
  const Index bytes = size_of(view.type);
  for (Axis* axis : {&view.rows, &view.cols}) {
    if (axis->block == 0 && axis->stride == 0) axis->size = 1;
    if (axis->block != 0 && axis->block_stride == 0) axis->size = std::min(axis->size, axis->block);
  }
  if (const Range all = view.bounds();
      is_on_chip(view.space) && all.size() == view.rows.size * view.cols.size * bytes) {
    return visit(all);
  }
  if (view.rows.stride == bytes && (view.cols.stride != bytes || view.cols.size == 1)) view = view.transposed();

  Range pending;
  const auto add = [&](Index begin, Index length) {
    if (begin != pending.end) {
      if (pending.size() > 0) visit(pending);
      pending.begin = begin;
    }
    pending.end = begin + length;
  };
  for_each_block(view, view, [&](Index row, Index col, Index height, Index width) {
    const Index first = view.address + view.rows.offset(row) + view.cols.offset(col);
    const Index together = view.cols.stride == bytes ? width : 1;
    if (together == width && view.rows.stride == width * bytes) return add(first, height * width * bytes);
    for (Index line = 0; line < height; ++line) {
      for (Index place = 0; place < width; place += together) {
        add(first + line * view.rows.stride + place * view.cols.stride, together * bytes);
      }
    }
  });
  if (pending.size() > 0) visit(pending);
}

}  // namespace tegula::ascend
