#pragma once

#include "npu/matrix.h"
#include "special/formulas/list.h"

namespace tegula::npu {

struct Evaluation {
  // Short enough that UB holds the most values that a formula has at once.
  static constexpr int kLanes = 384;

  Formula formula = Formula::exp;
  Matrices x;
  Matrices y;  // optional
  Matrices out;
  // In place of a y that is broadcast: [..., rows, 1].
  Matrices y_by_row;

  AICORE Pieces pieces() const { return {out.first.rows, out.first.cols, 1, kLanes}; }
  AICORE Index tasks() const { return out.count() * pieces().count(); }
};

}  // namespace tegula::npu
