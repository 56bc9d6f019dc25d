#pragma once

#include "core/function_ref.h"
#include "scan/order/kernel.h"

namespace tegula {

// One line along the middle dimension, dense and in fp32, with room for whole vectors.
struct Line {
  float* values;  // The results replace them, from the front.
  Index* index;   // Where a statistic was found.
  Index length;
};

// Calls `task` on all threads, and stores the results. Neighbouring lines are moved together, so that a strided
// dimension costs little more than the last.
void for_each_line(const LineParams& params, FunctionRef<void(const Line&)> task);

}  // namespace tegula
