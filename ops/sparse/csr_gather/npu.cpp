#include "npu/queue.h"
#include "sparse/csr_gather/ascend.h"
#include "sparse/csr_gather/checks.h"

namespace tegula::npu {

static void csr_gather(const CsrGatherParams& params, Queue& queue) {
  // Every piece of the result reads all of x.
  constexpr Index kLongest = Index{1} << 18;
  if (queue.can_read_values()) check_indices(params);
  if (params.x.sizes[0] > kLongest) {
    decline("x", "at most " + std::to_string(kLongest) + " long", std::to_string(params.x.sizes[0]));
  }
  queue.run_on_vectors("sparse/csr_gather/ascend",
                       CsrGather{queue.matrix("values", params.values), queue.matrix("indices", params.indices),
                                 queue.matrix("x", params.x), queue.matrix("the result", params.out)});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(csr_gather, CsrGatherParams);
