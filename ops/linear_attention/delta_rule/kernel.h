#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// For each sequence and value head, each token does this to the state S [K, V]:
//   S = diag(exp(g + gk)) S diag(exp(gv));  u = beta (v - S'k);  S += k u';  out = S'(scale q)
struct DeltaRuleParams {
  const char* op = "delta_rule";  // the name that errors give

  TensorView q;              // [B, T, H, K]
  TensorView k;              // [B, T, H, K]
  TensorView v;              // [B, T, HV, V]; value head h uses key head h / (HV / H)
  TensorView g;              // [B, T, HV]; optional
  TensorView gk;             // [B, T, HV, K]; optional
  TensorView gv;             // [B, T, HV, V]; optional
  TensorView beta;           // [B, T, HV] or [B, T, HV, V]; optional, 1 by default
  TensorView a_log;          // [HV]; optional. With it, g stands for -exp(a_log) softplus(g + dt_bias).
  TensorView dt_bias;        // [HV]; optional
  TensorView initial_state;  // [N, HV, K, V]; optional, zeros by default
  TensorView cu_seqlens;     // [N + 1] from 0 to T, with B = 1; optional, or else N = B

  TensorView out;          // [B, T, HV, V]
  TensorView final_state;  // [N, HV, K, V]; optional. For single tokens it may be initial_state itself.

  float scale = 1;
  bool normalise = false;        // divides q and k by sqrt(sum of squares + 1e-6)
  float beta_sigmoid_scale = 0;  // unless 0, beta stands for this times sigmoid(beta)
};

TEGULA_API extern const Kernel<DeltaRuleParams> delta_rule;

}  // namespace tegula
