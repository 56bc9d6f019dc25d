#pragma once

#include "triton/ir.h"

namespace tegula::triton {

inline constexpr std::size_t kMostTextBytes = std::size_t{64} << 20;
inline constexpr int kDeepestNesting = 64;  // of regions, of calls and of locations
inline constexpr Index kMostElements = Index{1} << 20;
inline constexpr std::size_t kHighestRank = 32;

// Reads a module in MLIR's generic form. Anything else, and anything beyond the limits, is a CompileError.
Module parse(std::string_view text);

}  // namespace tegula::triton
