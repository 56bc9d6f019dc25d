#pragma once

#include <cstdint>

namespace tegula {

// The part of a matrix that is read. A triangle excludes the diagonal.
enum class MatrixPart : std::uint8_t { lower, upper, whole };

enum class InverseMethod : std::uint8_t { column_sweep, recursive, newton_schulz, neumann };

}  // namespace tegula
