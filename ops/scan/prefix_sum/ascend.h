#pragma once

#include "npu/matrix.h"

namespace tegula::npu {

// One level of a prefix sum, which takes x as runs of kRun elements. It either finds the runs' totals, or sums within
// each run from what the runs before it add up to.
struct ScanLevel {
  static constexpr int kRun = 64;

  Matrix x;        // one row
  Matrix out;      // like x; optional, or else the totals are wanted
  Matrix carries;  // [1, whole runs + 1]; optional. It gets 0 and the totals, or holds the prefix sum of those.

  AICORE Index whole_runs() const { return x.cols / kRun; }
  // Squares of whole runs, and then a run that may be empty.
  AICORE Index tasks() const { return pieces_in(whole_runs(), kRun) + 1; }
};

}  // namespace tegula::npu
