#pragma once

#include "npu/matrix.h"

namespace tegula::npu {

// Turns the arguments of the delta rule into what its stages take. See DeltaRuleParams.
struct DeltaInputs {
  static constexpr int kTokens = 32;

  Matrices g, beta;         // [B, 1, T, HV]; optional
  Matrix a_log, dt_bias;    // optional
  Matrices q, k;            // [B, H, T, K]
  Matrices gates;           // [B, 1, T, 2 HV]: the terms of GateSums, before they are summed
  Matrices betas;           // like beta
  Matrices unit_q, unit_k;  // like q; optional
  float beta_sigmoid_scale = 0;

  AICORE Index bands() const { return pieces_in(betas.first.rows, kTokens); }
  // A band's gates, and then each of its heads.
  AICORE Index parts() const { return 1 + (unit_k ? k.inner : 0); }
  AICORE Index tasks() const { return betas.outer * bands() * parts(); }
};

}  // namespace tegula::npu
