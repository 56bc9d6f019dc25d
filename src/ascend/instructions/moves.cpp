// Moves between the buffers of the chip, fills, and the scalar unit's access to tiles.

#include "ascend/instructions/instruction.h"
#include "ascend/instructions/padding.h"

namespace tegula::ascend::instruction {
namespace {

Pipe pipe_between(Tile to, Tile from) {
  if (from.space == Space::ub) return to.space == Space::ub ? Pipe::v : Pipe::mte3;
  return from.space == Space::l1 ? Pipe::mte1 : Pipe::fix;
}

Pipe pipe_that_fills(Tile tile) { return tile.space == Space::ub ? Pipe::v : Pipe::mte2; }

void copy(Instruction& call, View to, View from, const MoveOptions& options) {
  if (from.space != Space::l0c && to.space != Space::bias) from.type = to.type;
  const auto send = [&](int seat, const View& part) {
    View own = to.window(0, 0, part.rows.size, part.cols.size);
    own.seat = seat;
    call.run({Step::Kind::map, options.relu ? Op::relu : Op::copy, own, {part}});
  };
  if (from.space == Space::ub && to.space == Space::l1) return send(kCubeSeat, from);
  if (from.space != Space::l0c || to.space != Space::ub) return send(-1, from);
  if (options.delivery <= Delivery::second) return send(options.delivery == Delivery::first ? 1 : 2, from);

  const bool by_rows = options.delivery == Delivery::split_rows;
  const Index rows = by_rows ? from.rows.size / 2 : from.rows.size;
  const Index cols = by_rows ? from.cols.size : from.cols.size / 2;
  send(1, from.window(0, 0, rows, cols));
  send(2, from.window(by_rows ? rows : 0, by_rows ? 0 : cols, rows, cols));
}

// A part of a tile, with the sizes of `shape`, or less if that would leave the tile.
View part_of(Instruction& call, Tile tile, Index row, Index col, const View& shape) {
  const View all = call.view(tile);
  const Index rows = std::min(shape.rows.size, tile.rows - row);
  const Index cols = std::min(shape.cols.size, tile.cols - col);
  if (rows != shape.rows.size || cols != shape.cols.size) {
    call.error(Kind::overflow, "takes ", shape.rows.size, " x ", shape.cols.size, " elements at (", row, ", ", col,
               ") of a tile of ", tile.rows, " x ", tile.cols);
  }
  return all.window(row, col, rows, cols);
}

// The shape of what the two vector cores get together.
View undivided(View share, const MoveOptions& options) {
  if (options.delivery == Delivery::split_rows) share.rows.size *= 2;
  if (options.delivery == Delivery::split_cols) share.cols.size *= 2;
  return share;
}

std::byte* reach_element(Instruction& call, Tile tile, std::int64_t index, bool writes) {
  const Index begin = call.start_of(tile) + std::clamp(index, -kFarthest, kFarthest) * size_of(tile.type);
  return call.core().reach(tile.space, {begin, begin + size_of(tile.type)}, writes, call.site(), Severity::error);
}

}  // namespace

void move(Tile to, Tile from, const MoveOptions& options) {
  Instruction call("TMOV", pipe_between(to, from));
  const View destination = call.view(to);
  const View wanted = undivided(destination, options);
  const View source = call.view(from);
  // The cube unit's operands are loaded whole, whatever is valid in L1.
  const bool takes_all = from.space == Space::l1;
  const Index rows = std::min(wanted.rows.size, takes_all ? from.rows : source.rows.size);
  const Index cols = std::min(wanted.cols.size, takes_all ? from.cols : source.cols.size);
  copy(call, destination, source.window(0, 0, rows, cols), options);
}

void extract(Tile to, Tile from, const MoveOptions& options) {
  Instruction call("TEXTRACT", pipe_between(to, from));
  const View destination = call.view(to);
  const View source = part_of(call, from, options.from_row, options.from_col, undivided(destination, options));
  const auto splits_fractal = [](const Axis& axis, Index start) {
    return start % (axis.block != 0 ? axis.block : kFractalRows) != 0;
  };
  const bool is_boxed = from.format != Format::nd && from.format != Format::dn;
  if (from.space == Space::l1 && is_boxed &&
      (splits_fractal(source.rows, options.from_row) || splits_fractal(source.cols, options.from_col))) {
    call.error(Kind::alignment, "starts at (", options.from_row, ", ", options.from_col, "), within a fractal");
  }
  copy(call, destination, source, options);
}

void insert(Tile to, Tile from, const MoveOptions& options) {
  Instruction call("TINSERT", pipe_between(to, from));
  const View source = call.view(from);
  View share = source;
  if (options.delivery == Delivery::split_rows) share.rows.size /= 2;
  if (options.delivery == Delivery::split_cols) share.cols.size /= 2;
  const View destination = part_of(call, to, options.to_row, options.to_col, share);
  const View kept = undivided(destination, options);
  copy(call, destination, source.window(0, 0, kept.rows.size, kept.cols.size), options);
}

void fill_padding(const char* name, Tile to, Tile from) {
  Instruction call(name, pipe_that_fills(to));
  View source = call.view(from);
  const Index rows = std::min<Index>(source.rows.size, to.rows);
  const Index cols = std::min<Index>(source.cols.size, to.cols);
  const View all = call.view(to);
  source.type = to.type;
  const bool is_in_place = to.address == from.address && to.format == from.format &&
                           all.rows.stride == source.rows.stride && all.cols.stride == source.cols.stride &&
                           all.cols.block_stride == source.cols.block_stride;
  if (!is_in_place) call.run(Step::copy(all.window(0, 0, rows, cols), source.window(0, 0, rows, cols)));
  const Pad pad = to.pad == Pad::none ? Pad::zero : to.pad;
  call.run(padding_step(all.window(0, cols, rows, to.cols - cols), pad), to.space == Space::ub);
  call.run(padding_step(all.window(rows, 0, to.rows - rows, to.cols), pad), to.space == Space::ub);
}

void fill(Tile to, const void* scalar) {
  Instruction call("TEXPANDS", pipe_that_fills(to));
  View destination = call.view(to);
  if (to.space == Space::l1) destination = destination.window(0, 0, to.rows, to.cols);
  call.run(Step::copy(destination, call.view({nullptr, scalar}, destination)));
}

void read_element(Tile tile, std::int64_t index, void* value) {
  Instruction call("GetValue", Pipe::s);
  std::memset(value, 0, size_of(tile.type));
  if (const std::byte* element = reach_element(call, tile, index, false))
    std::memcpy(value, element, size_of(tile.type));
}

void write_element(Tile tile, std::int64_t index, const void* value) {
  Instruction call("SetValue", Pipe::s);
  if (std::byte* element = reach_element(call, tile, index, true)) std::memcpy(element, value, size_of(tile.type));
}

}  // namespace tegula::ascend::instruction
