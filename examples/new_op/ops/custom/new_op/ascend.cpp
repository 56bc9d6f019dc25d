#include "custom/new_op/ascend.h"

#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/io.h"
#include "npu/vector.h"

namespace tegula::npu {

// Io converts to fp32 and back, and pairs the flags that let its transfers overlap the arithmetic.
AICORE inline void new_op_kernel(const NewOpArguments& arguments) {
  struct Blocks : Ub {
    Block<NewOpArguments::kRows, NewOpArguments::kCols> x{*this}, divisor{*this};
  };
  auto blocks = allocate<Blocks>();
  Io io;
  const Pieces pieces = arguments.pieces();
  for (Index task = first_task(); task < arguments.tasks(); task += task_step()) {
    const Index item = task / pieces.count();
    const Piece piece = pieces[task % pieces.count()];
    io.load(blocks.x, arguments.x[item][piece]);
    abs(blocks.divisor, blocks.x);
    mul(blocks.divisor, blocks.divisor, arguments.beta);
    add(blocks.divisor, blocks.divisor, 1.0f);
    div(blocks.x, blocks.x, blocks.divisor);
    io.store(arguments.out[item][piece], blocks.x);
  }
}

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, new_op_kernel, NewOpArguments);
