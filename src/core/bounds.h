#pragma once

#include <string>

#include "core/api.h"
#include "core/error.h"
#include "core/tensor_view.h"

namespace tegula {

// Refuses an integer vector unless all of it lies in [lowest, highest].
TEGULA_INLINE void expect_between(const char* op, const char* argument, const TensorView& vector, Index lowest,
                                  Index highest) {
  for (Index at = 0; at < vector.sizes[0]; ++at) {
    if (const Index value = vector.integer(at); value < lowest || value > highest) {
      refuse(op, argument, "from " + std::to_string(lowest) + " to " + std::to_string(highest),
             std::to_string(value) + " at index " + std::to_string(at));
    }
  }
}

}  // namespace tegula
