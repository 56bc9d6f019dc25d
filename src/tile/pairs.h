#pragma once

// Products of bf16 numbers, for the CPUs that multiply two of them in each lane.

#include "tile/tile.h"

namespace tegula::tile {

// Whether the active instruction set does.
TEGULA_API bool has_pairs();

// c = a * b as `mma` gives it, where each word of a and b holds two bf16 numbers that are neighbours along the depth.
// The products are exact, and the sums fp32. It needs `has_pairs()`.
TEGULA_API void mma_pairs(const Tile& c, const Tile& a, const Tile& b);

}  // namespace tegula::tile
