#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// For each sequence and value head, each token does this to the state S [K, V]:
//   S = diag(exp(g + gk)) S diag(exp(gv));  u = beta (v - S'k);  S += k u';  out = S'(scale q)
struct DeltaRuleParams {
  const char* op = "delta_rule";  // the name that errors give

  TensorView q;                // [B, T, H, K]
  TensorView k;                // [B, T, H, K]
  TensorView v;                // [B, T, HV, V]; value head h uses key head h / (HV / H)
  TensorView g{};              // [B, T, HV], or [B, T, HV, K] for KDA; optional
  TensorView gk{};             // [B, T, HV, K]; optional, with at most a g for each head
  TensorView gv{};             // [B, T, HV, V]; optional
  TensorView beta{};           // [B, T, HV] or [B, T, HV, V]; optional, 1 by default
  TensorView a_log{};          // [HV]; optional. With it, g stands for -exp(a_log) softplus(g + dt_bias).
  TensorView dt_bias{};        // [HV], or [HV K] for KDA; optional
  TensorView initial_state{};  // [N, HV, K, V]; optional, zeros by default
  TensorView cu_seqlens{};     // [N + 1] from 0 to T, with B = 1; optional, or else N = B

  TensorView out;            // [B, T, HV, V]
  TensorView final_state{};  // [N, HV, K, V]; optional. For single tokens it may be initial_state itself.

  float scale = 1;
  bool normalise = false;        // divides q and k by sqrt(sum of squares + 1e-6)
  float beta_sigmoid_scale = 0;  // unless 0, beta stands for this times sigmoid(beta)
  float gate_bound = 0;          // unless 0, g stands for this times sigmoid(exp(a_log) (g + dt_bias))

  Index group_size() const { return v.sizes[2] / k.sizes[2]; }
  constexpr bool activates_gate() const { return a_log || gate_bound != 0; }
};

// For a rule with no gv, and with at most a beta for each head. Each gradient is shaped like its namesake in `rule`,
// and is optional: one that comes in is then zero, and one that goes out is not wanted.
struct DeltaRuleBackwardParams {
  DeltaRuleParams rule;  // whose results are neither read nor written

  TensorView d_out{};
  TensorView d_final_state{};

  TensorView d_q{};
  TensorView d_k{};
  TensorView d_v{};
  TensorView d_g{};
  TensorView d_gk{};
  TensorView d_beta{};
  TensorView d_a_log{};
  TensorView d_dt_bias{};
  TensorView d_initial_state{};
};

TEGULA_API extern const Kernel<DeltaRuleParams> delta_rule;
TEGULA_API extern const Kernel<DeltaRuleBackwardParams> delta_rule_backward;

}  // namespace tegula
