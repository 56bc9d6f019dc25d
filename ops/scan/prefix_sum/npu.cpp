#include "npu/queue.h"
#include "scan/prefix_sum/ascend.h"
#include "scan/prefix_sum/kernel.h"

namespace tegula::npu {

static void prefix_sum(const PrefixSumParams& params, Queue& queue) {
  constexpr const char* kProgram = "scan/prefix_sum/ascend";
  ScanLevel level{queue.matrix("x", params.x), {}, {}};
  if (level.x.cols == 0) return;
  if (level.x.cols > ScanLevel::kRun) {
    const TensorView totals = queue.take(DType::f32, {level.whole_runs() + 1});
    const TensorView sums = queue.take(DType::f32, {level.whole_runs() + 1});
    level.carries = queue.matrix("the totals", totals);
    queue.run_on_vectors(kProgram, level);
    prefix_sum({totals, sums}, queue);
    level.carries = queue.matrix("the totals", sums);
  }
  level.out = queue.matrix("the result", params.out);
  queue.run_on_vectors(kProgram, level);
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(prefix_sum, PrefixSumParams);
