#pragma once

// The loops around the micro-kernel, after Goto and BLIS. For each block of the depth, a task packs its part of b,
// which stays in the second-level cache, and streams a few rows of `a` at a time past it.

#include <cstdint>

#include "gemm/manifest.h"
#include "gemm/recipe.h"
#include "gemm/scheduler.h"

namespace tegula::TEGULA_ISA {

// `natural` packs an operand unless it already lies as the micro-kernel likes it. Where the micro-kernel cannot read
// one, `never` packs it too.
enum class Packs : std::uint8_t { natural, never, always };

struct Packing {
  Packs a = Packs::natural;
  Packs b = Packs::natural;
};

// Here a problem comes as the instance computes it, transposed if need be.
void compute_block(const gemm::Instance& instance, const gemm::Problem& problem, Packing packing, Range rows,
                   Range cols, Range depth);

// These take the problem as it was posed.
gemm::Tiling tiling_of(const gemm::Instance& instance, const gemm::Problem& problem);
Index block_workspace(const gemm::Instance& instance, const gemm::Problem& problem);
gemm::Extent block_for_the_cache(const gemm::Instance& instance, const gemm::Problem& problem);
const char* orientation_refusal(const gemm::Instance& instance, const gemm::Problem& problem);
// True of every instance that is not transposed, since those are listed last.
bool suits_orientation(const gemm::Instance& instance, const gemm::Problem& problem);
// Takes any problem, batched and sliced ones too.
void run_in_blocks(const gemm::Instance& instance, const gemm::Problem& problem, Packing packing);

}  // namespace tegula::TEGULA_ISA
