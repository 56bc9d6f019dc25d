#pragma once

#include <string>
#include <vector>

#include "core/error.h"
#include "matmul/grouped_matmul/kernel.h"

namespace tegula {

inline std::vector<Index> checked_ends(const TensorView& offs, Index limit) {
  std::vector<Index> ends(offs.sizes[0]);
  Index begin = 0;
  for (Index group = 0; group < offs.sizes[0]; ++group) {
    const Index end = offs.integer(group);
    if (end < begin || end > limit) {
      refuse("grouped_matmul", "offs", "non-decreasing within [0, " + std::to_string(limit) + "]",
             std::to_string(end) + " at index " + std::to_string(group));
    }
    ends[group] = begin = end;
  }
  return ends;
}

}  // namespace tegula
