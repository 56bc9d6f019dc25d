#pragma once

#include "npu/matrix.h"

namespace tegula::npu {

// What the launcher passes to the kernel. A task is one piece of one matrix.
struct NewOpArguments {
  static constexpr int kRows = 8;
  static constexpr int kCols = 512;

  Matrices x;
  Matrices out;
  float beta;

  AICORE Pieces pieces() const { return {out.first.rows, out.first.cols, kRows, kCols}; }
  AICORE Index tasks() const { return out.count() * pieces().count(); }
};

}  // namespace tegula::npu
