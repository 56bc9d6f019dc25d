#pragma once

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/function_ref.h"

namespace tegula::test {

// Visits floats of every sign and exponent, denormals and NaN included, in batches of whole vectors. With the variable
// TEGULA_SWEEP_STRIDE=1 it visits all 2^32.
inline void sweep_floats(FunctionRef<void(const std::vector<float>&)> visit) {
  const char* chosen = std::getenv("TEGULA_SWEEP_STRIDE");
  const std::uint64_t stride = chosen != nullptr ? std::stoull(chosen) : 8191;
  std::vector<float> batch(4096);
  for (std::uint64_t bits = 0; bits >> 32 == 0;) {
    for (float& value : batch) {
      value = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
      bits += stride;
    }
    visit(batch);
  }
}

}  // namespace tegula::test
