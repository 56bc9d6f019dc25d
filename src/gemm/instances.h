#pragma once

#include "core/isa.h"
#include "gemm/gemm.h"

// What each instruction set contributes to the manifest.
#define TEGULA_DECLARE_GEMM_INSTANCES(set, ...)      \
  namespace tegula::set {                            \
  extern const gemm::Instance few_rows_dot;          \
  extern const gemm::Instance few_columns_dot;       \
  extern const gemm::Instance few_rows_axpy;         \
  extern const gemm::Instance blocked_transposed;    \
  extern const gemm::Instance blocked;               \
  extern const Index packed_panel_width;             \
  void pack_panel(void* panel, const MatrixView& b); \
  }
TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_GEMM_INSTANCES, )
#undef TEGULA_DECLARE_GEMM_INSTANCES
