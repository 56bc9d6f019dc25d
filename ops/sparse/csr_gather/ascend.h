#pragma once

#include "npu/matrix.h"

namespace tegula::npu {

// As CsrGatherParams. Each is one row.
struct CsrGather {
  static constexpr int kPiece = 2048;
  static constexpr int kTable = 11 * 1024;  // as much of x as UB holds at a time

  Matrix values, indices, x, out;

  AICORE Index tasks() const { return pieces_in(out.cols, kPiece); }
};

}  // namespace tegula::npu
