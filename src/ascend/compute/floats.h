#pragma once

// The vector unit's arithmetic on fp32, compiled once for each instruction set.

#include "ascend/compute/grid.h"
#include "core/isa.h"

namespace tegula::ascend {

// Rows of floats, with any alignment and no padding. If `is_splat`, each row is one vector that repeats.
struct FloatRows {
  std::byte* data = nullptr;
  Index stride = 0;  // bytes
  bool is_splat = false;
};

// A binary floating-point format.
struct Precision {
  int fraction_bits;
  float smallest_normal;
  float largest;
};

struct FloatRoutines {
  void (*map)(Op op, FloatRows to, const std::array<FloatRows, 3>& from, Index rows, Index cols);
  // To the first column of `to`.
  void (*reduce)(Op op, const Grid<float>& to, FloatRows from, Index cols);
  // In place, to values that the format holds or, without one, to integers.
  void (*round)(const Grid<float>& grid, Rounding rounding, const Precision* format);
  // As memmove.
  void (*copy)(std::byte* to, const std::byte* from, Index bytes);
};

// Those of the active instruction set.
const FloatRoutines& floats();

}  // namespace tegula::ascend

#define TEGULA_DECLARE_FLOAT_ROUTINES(set, operator_set, ...) \
  namespace tegula::operator_set {                            \
  extern const ascend::FloatRoutines float_routines;          \
  }
TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_FLOAT_ROUTINES, )  // NOLINT(readability-redundant-declaration)
#undef TEGULA_DECLARE_FLOAT_ROUTINES
