// TLOAD and TSTORE.

#include "ascend/instructions/instruction.h"
#include "ascend/instructions/padding.h"

namespace tegula::ascend::instruction {
namespace {

constexpr int kDimensions = 5;

bool is_sensible(Instruction& call, const GlobalOperand& global) {
  for (int dim = 0; dim < kDimensions; ++dim) {
    const Index size = global.shape[dim];
    const Index stride = global.strides[dim];
    if (size >= 0 && size < kFarthest && (size <= 1 || (stride > -kFarthest && stride < kFarthest))) continue;
    call.error(Kind::out_of_bounds, "has the size ", size, " and the stride ", stride, " in dimension ", dim,
               " of its GlobalTensor");
    return false;
  }
  return true;
}

// The matrix in the innermost dimensions, turned so that the outer ones add rows to it.
View inner_matrix(Instruction& call, const GlobalOperand& global, const View& tile) {
  const Index bytes = size_of(global.type);
  const auto axis = [&](int dim) {
    return Axis{global.shape[dim], global.shape[dim] > 1 ? global.strides[dim] * bytes : 0};
  };
  const int contiguous = global.format == Format::dn ? 3 : 4;
  View view{Space::global, global.type, -1, address_of(global.data), axis(7 - contiguous), axis(contiguous)};
  if (view.cols.stride != bytes && view.cols.size > 1 && tile.cols.size > 1) {
    call.error(Kind::alignment, "copies whole runs, and ignores the stride ", global.strides[contiguous],
               " of dimension ", contiguous);
  }
  view.cols.stride = bytes;
  if (global.format != Format::nz) return view;
  const auto blocked = [&](const Axis& inner, int outer) {
    return Axis{std::min(inner.size, kLargestBuffer) * std::min(global.shape[outer], kLargestBuffer), inner.stride,
                inner.size, axis(outer).stride};
  };
  view.rows = blocked(view.rows, 2);
  view.cols = blocked(view.cols, 1);
  return view.transposed();
}

// Calls visit(part of the tile, part of the tensor) for what both the valid region and the tensor's shape hold. The
// columns of the parts are the ones that lie side by side in global memory.
template <class Visit>
void for_each_part(Instruction& call, View tile, const GlobalOperand& global, Visit visit) {
  if (!is_sensible(call, global)) return;
  if (global.format != Format::nd) tile = tile.transposed();
  const View inner = inner_matrix(call, global, tile);
  const int outer_dimensions = global.format == Format::nz ? 1 : 3;
  for (Index row = 0, number = 0; row < tile.rows.size && !inner.is_empty(); row += inner.rows.size, ++number) {
    View part =
        inner.window(0, 0, std::min(inner.rows.size, tile.rows.size - row), std::min(inner.cols.size, tile.cols.size));
    Index rest = number;
    for (int dim = outer_dimensions - 1; dim >= 0; rest /= global.shape[dim--]) {
      if (global.shape[dim] == 0) return;
      part.address += rest % global.shape[dim] * global.strides[dim] * size_of(global.type);
    }
    if (rest != 0) return;
    visit(tile.window(row, 0, part.rows.size, part.cols.size), part);
  }
}

}  // namespace

void load(Tile to, const GlobalOperand& from) {
  Instruction call("TLOAD", Pipe::mte2);
  const bool makes_fractals = to.format != Format::nd && to.format != Format::dn;
  const Pad pad = from.format == Format::nz ? Pad::none
                  : makes_fractals          ? Pad::zero
                  : to.space == Space::ub   ? to.pad
                                            : Pad::none;
  for_each_part(call, call.view(to), from, [&](const View& tile, View global) {
    global.type = tile.type;
    call.run(Step::copy(tile, global));
    const Index rest = round_up(tile.cols.size, kBlockBytes / size_of(tile.type)) - tile.cols.size;
    if (pad != Pad::none && rest > 0 && tile.cols.stride == size_of(tile.type)) {
      call.run(padding_step(tile.window(0, tile.cols.size, tile.rows.size, rest), pad));
    }
  });
}

void store(const GlobalOperand& to, Tile from, Phase phase, bool adds, bool relu) {
  const bool is_accumulator = from.space == Space::l0c;
  Instruction call("TSTORE", is_accumulator ? Pipe::fix : Pipe::mte3);
  for_each_part(call, call.view(from), to, [&](View tile, const View& global) {
    if (!is_accumulator) tile.type = global.type;
    Step step(Step::Kind::map, relu ? Op::relu : Op::copy, global, {tile});
    step.is_atomic = adds;
    step.phase = is_accumulator ? phase : Phase::none;
    call.run(step);
  });
}

}  // namespace tegula::ascend::instruction
