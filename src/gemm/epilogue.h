#pragma once

#include "gemm/gemm.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

// Finishes the block of c that starts at (row, col) from its complete sums: bias, activation, rounding and the store.
// The sums are overwritten on the way.
void finish_block(const gemm::Problem& problem, const Tile& sums, Index row, Index col);

}  // namespace tegula::TEGULA_ISA
