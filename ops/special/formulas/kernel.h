#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"
#include "special/formulas/list.h"

namespace tegula {

// out = formula(x) or formula(x, y). All have the same number of rows of the same length, and any float types.
struct FormulaParams {
  Formula formula = Formula::exp;
  TensorView x;
  TensorView y;  // if the formula takes it
  TensorView out;
};

TEGULA_API extern const Kernel<FormulaParams> apply_formula;

}  // namespace tegula
