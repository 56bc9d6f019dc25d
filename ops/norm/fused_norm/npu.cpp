#include "norm/fused_norm/kernel.h"
#include "norm/rms_norm/ascend.h"
#include "npu/queue.h"

namespace tegula::npu {

static void fused_norm(const FusedNormParams& params, Queue& queue) {
  const auto rows = queue.rows_alike({{"x", params.x},
                                      {"residual", params.residual},
                                      {"the sum", params.total},
                                      {"the result", params.codes ? params.codes : params.out}});
  queue.run_on_vectors(RowNorm::kProgram, RowNorm{.x = rows[0],
                                                  .residual = rows[1],
                                                  .weight = queue.matrix("weight", params.weight),
                                                  .bias = queue.matrix("bias", params.bias),
                                                  .smooth = queue.matrix("smooth", params.smooth),
                                                  .total = rows[2],
                                                  .out = rows[3],
                                                  .scales = queue.matrix("the scales", params.scales),
                                                  .eps = params.eps,
                                                  .weight_offset = params.weight_offset,
                                                  .centres = params.centred});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(fused_norm, FusedNormParams);
