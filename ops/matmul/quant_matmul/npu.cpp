#include "gemm/npu.h"

#include "matmul/quant_matmul/kernel.h"
#include "norm/rms_norm/ascend.h"

namespace tegula::npu {

static void quant_matmul(const QuantMatmulParams& params, Queue& queue) {
  multiply(queue, {.a = queue.matrices("a", params.a, Layouts::rows_or_columns),
                   .b = queue.matrices("b", params.b, Layouts::rows_or_columns),
                   .c = queue.matrices("the result", params.out),
                   .a_scale = queue.matrix("a_scale", params.a_scale),
                   .b_scale = queue.matrix("b_scale", params.b_scale),
                   .bias = queue.matrix("bias", params.bias)});
}

static void dynamic_quant(const DynamicQuantParams& params, Queue& queue) {
  const auto rows = queue.rows_alike({{"x", params.x}, {"the result", params.codes}});
  const Matrix scales = queue.matrix("the scales", params.scales);
  queue.run_on_vectors(RowNorm::kProgram, RowNorm{.x = rows[0], .out = rows[1], .scales = scales, .normalises = false});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(quant_matmul, QuantMatmulParams);
TEGULA_ASCEND_LAUNCHER(dynamic_quant, DynamicQuantParams);
