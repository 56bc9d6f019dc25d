#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// Draws a token from each row of softmax(logits / temperature), after the filters top-k, top-p and min-p in that order.
// Tokens with equal logits pass or fail together. The one drawn is the first, by id, at which the running sum of the
// probabilities exceeds `uniform`. A row with a NaN, or with nothing above -infinity, is refused.
struct SampleParams {
  TensorView logits;       // [B, V], where 0 < V < 2^31
  TensorView uniform;      // [B], in [0, 1]
  TensorView temperature;  // [B]; 0 takes the first of the largest logits
  TensorView top_k;        // integers [B]; 0 keeps all
  TensorView top_p;        // [B], in [0, 1]
  TensorView min_p;        // [B], in [0, 1]
  TensorView out;          // int64 [B], contiguous
};

TEGULA_API extern const Kernel<SampleParams> sample;

}  // namespace tegula
