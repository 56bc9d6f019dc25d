#pragma once

// The delta rule as separate stages.

#include "core/launcher.h"
#include "core/sequences.h"
#include "core/tensor_view.h"

namespace tegula {

// How a stage cuts its [B, H, T, ...] tensors.
struct Chunking {
  const char* op = "delta_stages";  // the name that errors give
  Index length = 0;                 // C, which is positive
  TensorView cu_seqlens;            // [N + 1] from 0 to T, with B = 1; optional, or else N = B

  Chunks cut(const TensorView& tensor) const { return {{op, cu_seqlens, tensor.sizes[0], tensor.sizes[2]}, length}; }
};

// G(i) = sum over j <= i of g(j)
struct ChunkCumsumParams {
  Chunking chunking;
  TensorView gates;      // [B, H, T, D]
  TensorView gate_sums;  // [B, H, T, D]
};

TEGULA_API extern const Kernel<ChunkCumsumParams> chunk_cumsum;

}  // namespace tegula
