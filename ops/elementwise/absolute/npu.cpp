#include "elementwise/absolute/kernel.h"
#include "npu/elementwise.h"
#include "npu/queue.h"

namespace tegula::npu {

static void absolute(const AbsoluteParams& params, Queue& queue) {
  const auto tensors = queue.rows_alike({{"x", params.x}, {"the result", params.out}});
  queue.run_on_vectors("elementwise/absolute/ascend", Elementwise{tensors[0], {}, tensors[1]});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(absolute, AbsoluteParams);
