#pragma once

// The skeleton of an elementwise kernel. `Function::apply(arguments, x, spare, other_spare)` changes a block in place.

#include "npu/elementwise.h"
#include "npu/io.h"

namespace tegula::npu {

template <class Function, class B>
AICORE inline void map_in(const Elementwise& arguments) {
  struct Blocks : Ub {
    B x{*this}, spare{*this}, other_spare{*this};
  };
  auto blocks = allocate<Blocks>();
  Io io;
  const Pieces pieces = arguments.pieces();
  for (Index task = first_task(); task < arguments.tasks(); task += task_step()) {
    const Index item = task / pieces.count();
    const Piece piece = pieces[task % pieces.count()];
    io.load(blocks.x, arguments.x[item][piece]);
    Function::apply(arguments, blocks.x, blocks.spare, blocks.other_spare);
    if (arguments.factor) {
      io.load(blocks.spare, arguments.factor[item][piece]);
      mul(blocks.x, blocks.x, blocks.spare);
    }
    io.store(arguments.out[item][piece], blocks.x);
  }
}

template <class Function>
AICORE inline void map(const Elementwise& arguments) {
  arguments.has_long_rows() ? map_in<Function, Line<4096>>(arguments) : map_in<Function, Block<16, 256>>(arguments);
}

}  // namespace tegula::npu
