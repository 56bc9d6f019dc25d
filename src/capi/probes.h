#pragma once

#include "core/isa.h"

// Loops that do nothing but reach a limit of the machine, for benchmarks to be measured against.
#define TEGULA_DECLARE_PROBES(set, ...)                                                \
  namespace tegula::set {                                                              \
  Index multiply_add_in_registers(Index iterations); /* returns the operations done */ \
  float sum_from_memory(const float* values, Index count);                             \
  }
TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_PROBES, )
#undef TEGULA_DECLARE_PROBES
