#pragma once

// A mixture of experts: T tokens of H channels each choose k of E experts, whose inner width is I.

#include <cstdint>

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

enum class Scoring : std::uint8_t { softmax, sigmoid };

// The k best experts of each token, best first. A tie goes to the lower id, and NaN beats every number.
struct MoeTopkParams {
  TensorView logits;        // [T, E]
  TensorView score_bias{};  // [E]; optional. It joins the scores for the choice, but not the weights.
  TensorView weights;       // [T, k], contiguous fp32
  TensorView ids;           // [T, k], contiguous int32
  Scoring scoring = Scoring::softmax;
  bool renormalize = false;
  // Only the best groups of neighbouring experts are eligible. A group ranks as its best expert does or, with biased
  // sigmoids, as the sum of its best two.
  Index num_groups = 1;
  Index topk_groups = 1;
  float route_scale = 1;
};

// Gives each choice a row, in the order of the experts and then of the tokens. The results are contiguous int32.
struct MoeSortParams {
  TensorView topk_ids;  // [T, k]
  TensorView tokens;    // [T * k]: the token of each row
  TensorView rows;      // [T, k]: the row of each choice
  TensorView offs;      // [E]: where each expert's rows end
};

// out = x[tokens], bit for bit.
struct MoeExpandParams {
  TensorView x;       // [T, H]
  TensorView tokens;  // [R]
  TensorView out;     // [R, H], with dense rows
};

// out[t] = residual[t] + the sum over j of topk_weights[t, j] * y[rows[t, j]]. A row of -1 is left out.
struct MoeCombineParams {
  TensorView y;             // [R, H]
  TensorView topk_weights;  // [T, k]
  TensorView rows;          // [T, k]
  TensorView residual{};    // [T, H]; optional
  TensorView out;           // [T, H]
};

// A matrix for each expert.
struct ExpertWeights {
  TensorView data;       // [E, N, K], or the panels that pack_weight made of that
  Index group_size = 0;  // of quantised ones

  bool is_packed() const { return data.rank == 4 || !is_float(data.dtype); }
};

// out[t] = the sum over j of topk_weights[t, j] * w2[e] * (silu(gate) * up), where e = topk_ids[t, j] and gate and up
// are the halves of w1[e] * x[t]. If x is bf16, the bracket is rounded to bf16.
struct FusedMoeParams {
  TensorView x;             // [T, H]
  ExpertWeights w1;         // [E, 2 I, H]
  ExpertWeights w2;         // [E, H, I]
  TensorView topk_weights;  // [T, k]
  TensorView topk_ids;      // [T, k]
  TensorView out;           // [T, H]
  Index inner = 0;          // I
  // Ids lie below num_experts. The weights are those of the E experts from first_expert on, and the others add nothing.
  Index num_experts = 0;
  Index first_expert = 0;
};

TEGULA_API extern const Kernel<MoeTopkParams> moe_topk;
TEGULA_API extern const Kernel<MoeSortParams> moe_sort;
TEGULA_API extern const Kernel<MoeExpandParams> moe_expand;
TEGULA_API extern const Kernel<MoeCombineParams> moe_combine;
TEGULA_API extern const Kernel<FusedMoeParams> fused_moe;

}  // namespace tegula
