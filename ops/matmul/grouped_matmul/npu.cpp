#include "gemm/npu.h"

#include "matmul/grouped_matmul/checks.h"

namespace tegula::npu {

static void grouped_matmul(const GroupedMatmulParams& params, Queue& queue) {
  const bool cuts_rows = params.b.rank == 3;
  if (queue.can_read_values()) checked_ends(params.offs, params.a.sizes[cuts_rows ? 0 : 1]);
  multiply(
      queue,
      {queue.matrices("a", params.a, Layouts::rows_or_columns), queue.matrices("b", params.b, Layouts::rows_or_columns),
       queue.matrices("the result", params.out), queue.matrix("offs", params.offs)},
      cuts_rows ? Groups::m : Groups::k);
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(grouped_matmul, GroupedMatmulParams);
