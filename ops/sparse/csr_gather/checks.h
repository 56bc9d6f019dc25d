#pragma once

#include <string>

#include "core/error.h"
#include "sparse/csr_gather/kernel.h"

namespace tegula {

inline void check_indices(const CsrGatherParams& params) {
  const Index bound = params.x.sizes[0];
  for (Index at = 0; at < params.indices.sizes[0]; ++at) {
    if (const Index index = params.indices.integer(at); index < 0 || index >= bound) {
      refuse(params.op, "indices", "in [0, " + std::to_string(bound) + ")",
             std::to_string(index) + " at index " + std::to_string(at));
    }
  }
}

}  // namespace tegula
