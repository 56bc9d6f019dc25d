#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = softmax(cap(scale q k') - slope |distance| + mask) v, for each of N sequences. Its last query lies at its last
// key. A query that sees no key gives 0, and an lse of -infinity.
struct AttentionParams {
  const char* op = "attention";  // the name that errors give

  TensorView q;  // [B, Sq, Hq, D]; query head h uses key head h / (Hq / Hkv)
  TensorView k;  // [B, Sk, Hkv, D], or with block_tables [blocks, block_size, Hkv, D]
  TensorView v;  // likewise, with a width Dv of its own

  TensorView cu_seqlens_q{};  // [N + 1], with B = 1; optional, or else N = B
  TensorView cu_seqlens_k{};  // likewise
  TensorView block_tables{};  // [N, most blocks]; optional
  TensorView context_lens{};  // [N], with block_tables
  TensorView k_scale{};       // [blocks, block_size, Hkv], if k is int8
  TensorView v_scale{};       // likewise

  TensorView alibi_slopes{};  // [N, Hq]; optional
  // [N, Hq, queries, keys], counted within a sequence, of which any may be 1 instead; optional. Floats are added, and
  // bytes hide a key if they are 0.
  TensorView mask{};

  TensorView out;  // [B, Sq, Hq, Dv]
  TensorView lse;  // fp32 [B, Sq, Hq]

  float scale = 1;
  float softcap = 0;        // unless 0, cap(x) = softcap tanh(x / softcap)
  Index window_left = -1;   // how many keys a query sees before its own place; -1 for all
  Index window_right = -1;  // and after it
};

TEGULA_API extern const Kernel<AttentionParams> attend;

}  // namespace tegula
