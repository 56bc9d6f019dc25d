#pragma once

// int8 products so deep that 32 bits might not hold their sums. Parts of the depth are added up in 64.

#include "core/function_ref.h"
#include "gemm/integers.h"

namespace tegula::TEGULA_ISA {

inline constexpr Index kDeepBlockRows = 96;
inline constexpr Index kDeepBlockCols = 128;
// What `compute_deep_block` takes itself.
inline constexpr Index kDeepWorkspace = kDeepBlockRows * kDeepBlockCols * Index{sizeof(std::int64_t) + sizeof(float)};

inline bool needs_wide_sums(const gemm::Problem& problem) {
  return problem.a.dtype == DType::i8 && problem.a.cols > kDeepestNarrowSum;
}

// `multiply` computes a whole product that is small and shallow enough, and whose c is int32.
void compute_deep_block(const gemm::Problem& problem, Range rows, Range cols,
                        FunctionRef<void(const gemm::Problem&)> multiply);

}  // namespace tegula::TEGULA_ISA
