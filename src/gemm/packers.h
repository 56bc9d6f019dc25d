#pragma once

#include "core/isa.h"
#include "core/tensor_view.h"
#include "gemm/quantised.h"

// Each instruction set's part of gemm::pack and gemm::quantise.
#define TEGULA_DECLARE_GEMM_PACKERS(set, ...)                                            \
  namespace tegula::set {                                                                \
  extern const Index packed_panel_width;                                                 \
  void pack_panel(void* panel, const MatrixView& b);                                     \
  bool quantise_panel(void* panel, const gemm::CodeLayout& layout, const MatrixView& b); \
  }
TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_GEMM_PACKERS, )
#undef TEGULA_DECLARE_GEMM_PACKERS
