#include "linear_attention/tri_inv/ascend.h"
#include "linear_attention/tri_inv/kernel.h"
#include "npu/queue.h"

namespace tegula::npu {

static void tri_inv(const TriInvParams& params, Queue& queue) {
  const Index n = params.m.sizes[3];
  const Chunks chunks = queue.chunks(params.op, params.cu_seqlens, params.m, n);
  if (n == 0) return;
  if (n > Inverse::kLargest) {
    decline("the matrices", "of at most " + std::to_string(Inverse::kLargest) + " rows", std::to_string(n));
  }
  const Inverse inverse{queue.matrices("the matrices", params.m), queue.matrices("the result", params.out), chunks,
                        params.part};
  const InverseMethod method = params.may_choose ? InverseMethod::recursive : params.method;
  if (method == InverseMethod::column_sweep)
    return queue.run_on_vectors(InverseBySweep::kProgram, InverseBySweep{inverse});
  queue.run_pipeline(InverseByProducts::kProgram, InverseByProducts{inverse, method, params.steps, params.scale});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(tri_inv, TriInvParams);
