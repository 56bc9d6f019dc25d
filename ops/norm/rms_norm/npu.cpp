#include "norm/rms_norm/ascend.h"
#include "norm/rms_norm/kernel.h"
#include "npu/queue.h"

namespace tegula::npu {

static void rms_norm(const RmsNormParams& params, Queue& queue) {
  const auto rows = queue.rows_alike({{"x", params.x}, {"gate", params.gate}, {"the result", params.out}});
  queue.run_on_vectors(RowNorm::kProgram, RowNorm{.x = rows[0],
                                                  .gate = rows[1],
                                                  .weight = queue.matrix("weight", params.weight),
                                                  .out = rows[2],
                                                  .eps = params.eps,
                                                  .weight_offset = params.weight_offset,
                                                  .sigmoid_gate = params.sigmoid_gate});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(rms_norm, RmsNormParams);
