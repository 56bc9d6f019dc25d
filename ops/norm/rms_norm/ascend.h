#pragma once

// One Ascend kernel serves every norm, and dynamic_quant.

#include "npu/matrix.h"

namespace tegula::npu {

// As FusedNormParams, times silu(gate) or sigmoid(gate). Only x and out are required.
struct RowNorm {
  static constexpr const char* kProgram = "norm/rms_norm/ascend";

  Matrices x, residual{}, gate{};
  Matrix weight{}, bias{}, smooth{};
  Matrices total{};
  Matrices out;     // int8 if there are scales
  Matrix scales{};  // one row
  float eps = 0;
  float weight_offset = 0;
  bool normalises = true;
  bool centres = false;
  bool sigmoid_gate = false;

  // The rows that one task takes.
  AICORE Index band() const { return x.first.cols <= 128 ? 32 : x.first.cols <= 1024 ? 4 : 1; }
  AICORE Index bands() const { return pieces_in(x.first.rows, band()); }
  AICORE Index tasks() const { return x.count() * bands(); }
};

}  // namespace tegula::npu
