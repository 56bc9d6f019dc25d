#include "ascend/compute/view.h"

namespace tegula::ascend {
namespace {

// Moves an axis's start, and returns how far that moves the address.
Index narrow(Axis& axis, Index begin, Index size) {
  axis.size = size;
  if (axis.block == 0) return begin * axis.stride;
  const Index place = axis.first + begin;
  axis.first = place % axis.block;
  return place / axis.block * axis.block_stride;
}

Range offsets_of(const Axis& axis) {
  Range range{axis.offset(0), axis.offset(0)};
  for (Index index = 0; index < axis.size; index += axis.run(index)) {
    for (const Index offset : {axis.offset(index), axis.offset(index + axis.run(index) - 1)}) {
      range = {std::min(range.begin, offset), std::max(range.end, offset)};
    }
  }
  return range;
}

// The cube unit reads its operands in one way, whatever their tiles declare.
Format format_in_hardware(const TileOperand& tile, const Chip& chip) {
  switch (tile.space) {
    case Space::l0a: return tile.rows == 1 ? Format::nd : chip.is_a5 ? Format::nz : Format::zz;
    case Space::l0b: return Format::zn;
    case Space::l0c: return Format::nz;
    default: return tile.format;
  }
}

}  // namespace

View View::window(Index row, Index col, Index height, Index width) const {
  View view = *this;
  view.address += narrow(view.rows, row, height) + narrow(view.cols, col, width);
  return view;
}

Range View::bounds() const {
  const Range down = offsets_of(rows);
  const Range across = offsets_of(cols);
  return {address + down.begin + across.begin, address + down.end + across.end + size_of(type)};
}

View view_of(const TileOperand& tile, const Chip& chip) {
  const Format format = format_in_hardware(tile, chip);
  // Each of these is the transpose of another format.
  const bool is_transposed = format == Format::dn || format == Format::zn || format == Format::nn;
  const Index height = is_transposed ? tile.cols : tile.rows;
  const Index width = is_transposed ? tile.rows : tile.cols;

  View view = View::dense(tile.space, tile.type, tile.address, height, width);
  if (format != Format::nd && format != Format::dn) {
    const Index bytes = size_of(tile.type);
    const Index line = tile.space == Space::l0c ? kFractalRows * bytes : tile.fractal_bytes / kFractalRows;
    if (format == Format::nz || format == Format::zn) {
      const Index lines = tile.space == Space::ub ? height : round_up(height, kFractalRows);
      view.rows = {height, line};
      view.cols = {width, bytes, line / bytes, lines * line};
    } else {
      view.rows = {height, line, kFractalRows, kFractalRows * round_up(width * bytes, line)};
      view.cols = {width, bytes, line / bytes, kFractalRows * line};
    }
  }
  return (is_transposed ? view.transposed() : view).window(0, 0, tile.valid_rows, tile.valid_cols);
}

}  // namespace tegula::ascend
