#pragma once

#include <algorithm>

#include "gemm/problem.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

// Finishes the block of c that starts at (row, col) from its complete sums: scales, bias, activation, rounding and the
// store. The sums are overwritten on the way.
void finish_block(const gemm::Problem& problem, const Tile& sums, Index row, Index col);

// Finishes all of c from partial sums of its size, which lie one below another. They are added in that order.
void finish_parts(const gemm::Problem& problem, const Tile& parts);

// The scratch memory that finishing a block takes.
constexpr Index epilogue_workspace(Index rows, Index cols) {
  return round_up(std::max(rows, cols), Tile::kPadding) * Index{sizeof(float)};
}

}  // namespace tegula::TEGULA_ISA
