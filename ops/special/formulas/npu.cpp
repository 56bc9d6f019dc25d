#include "npu/queue.h"
#include "special/formulas/ascend.h"
#include "special/formulas/kernel.h"

namespace tegula::npu {

static void apply_formula(const FormulaParams& params, Queue& queue) {
  TensorView y = params.y;
  const bool is_by_row = y && y.strides[y.rank - 1] == 0;
  if (is_by_row) y.sizes[y.rank - 1] = 1;
  const auto all = queue.rows_alike({{"input", params.x}, {"the second argument", y}, {"the result", params.out}});
  queue.run_on_vectors("special/formulas/ascend", Evaluation{params.formula, all[0], is_by_row ? Matrices{} : all[1],
                                                             all[2], is_by_row ? all[1] : Matrices{}});
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(apply_formula, FormulaParams);
