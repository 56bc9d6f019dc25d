#pragma once

// core/sequences.h for offsets that lie on the device. A kernel cannot raise, so it makes any values safe.

#include "core/sequences.h"
#include "cuda/elements.cuh"

namespace tegula::cuda {

inline Index count_sequences(const TensorView& cu_seqlens, Index batch) {
  return cu_seqlens ? cu_seqlens.sizes[0] - 1 : batch;
}

// One entry of cu_seqlens, held within [0, tokens].
TEGULA_DEVICE Index sequence_bound(const TensorView& cu_seqlens, Index index, Index tokens) {
  const Index bound = load_integer(cu_seqlens, offset_of(cu_seqlens, index));
  return bound < 0 ? 0 : bound > tokens ? tokens : bound;
}

// A sequence that ends before it begins is empty. Every token is then in some sequence, or else lies before the first
// bound or after the last.
TEGULA_DEVICE Span span_of(const TensorView& cu_seqlens, Index sequence, Index tokens) {
  if (!cu_seqlens) return {sequence, {0, tokens}};
  const Index begin = sequence_bound(cu_seqlens, sequence, tokens);
  const Index end = sequence_bound(cu_seqlens, sequence + 1, tokens);
  return {0, {begin, end < begin ? begin : end}};
}

}  // namespace tegula::cuda
