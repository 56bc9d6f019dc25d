#include "custom/new_op/ascend.h"
#include "custom/new_op/kernel.h"
#include "npu/queue.h"

namespace tegula::npu {

static void new_op_kernel(const NewOpParams& params, Queue& queue) {
  const auto tensors = queue.rows_alike({{"x", params.x}, {"the result", params.out}});
  queue.run_on_vectors("custom/new_op/ascend", NewOpArguments{tensors[0], tensors[1], params.beta});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(new_op_kernel, NewOpParams);
