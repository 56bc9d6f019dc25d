#include "activation/swiglu/kernel.h"
#include "npu/elementwise.h"
#include "npu/queue.h"

namespace tegula::npu {

static void activate(ActivateParams params, Queue& queue) {
  // The halves of [..., 2] merge into rows with gaps, which no copy of x closes. A transfer can take them as columns.
  if (params.up && params.x.rank == 1 && params.x.strides[0] == 2) {
    for (TensorView* view : {&params.x, &params.up, &params.out}) *view = view->unsqueezed(1);
  }
  const auto tensors = queue.rows_alike({{"x", params.x}, {"up", params.up}, {"the result", params.out}});
  queue.run_on_vectors("activation/swiglu/ascend", Elementwise{tensors[0], tensors[1], tensors[2], params.activation});
}

static void swiglu(const SwigluParams& params, Queue& queue) {
  activate({params.gate, params.up, params.out, Activation::silu}, queue);
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(activate, ActivateParams);
TEGULA_ASCEND_LAUNCHER(swiglu, SwigluParams);
