#pragma once

#include "core/isa.h"
#include "core/tensor_view.h"

// Each instruction set's part of gemm::pack.
#define TEGULA_DECLARE_GEMM_PACKERS(set, ...)        \
  namespace tegula::set {                            \
  extern const Index packed_panel_width;             \
  void pack_panel(void* panel, const MatrixView& b); \
  }
TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_GEMM_PACKERS, )
#undef TEGULA_DECLARE_GEMM_PACKERS
