#pragma once

// How the stages share their chunks and heads among threads.

#include "core/function_ref.h"
#include "core/sequences.h"
#include "linear_attention/delta_stages/kernel.h"
#include "tile/prefetcher.h"

namespace tegula {

// One value head of one chunk.
struct HeadChunk {
  Index index = 0;
  Span span;
  Index head = 0;

  Index size() const { return span.tokens.size(); }
};

// All the head chunks of a call. The heads of a chunk follow each other, as they do in most tensors.
class HeadChunks {
 public:
  // `like` is [B, H, T, ...]. Refuses a bad cu_seqlens.
  HeadChunks(const Chunking& chunking, const TensorView& like);

  // Refuses `states` unless it is [NC, ...].
  void expect_one_for_each_chunk(const TensorView& states) const;

  const Chunks& chunks() const { return chunks_; }
  Index count() const { return chunks_.count() * heads_; }
  HeadChunk operator[](Index task) const { return at(task / heads_, task % heads_); }
  HeadChunk at(Index chunk, Index head) const { return {chunk, chunks_[chunk], head}; }

  // Its rows of a tensor [B, H, T, ...] or [B, HK, T, ...].
  MatrixView rows(const TensorView& tensor, const HeadChunk& chunk) const {
    return tensor.matrix_at(chunk.span.batch, chunk.head / (heads_ / tensor.sizes[1])).row_range(chunk.span.tokens);
  }

  // Empties the queue, and fills it with a task's rows of these tensors.
  template <class... Tensors>
  void queue(Prefetcher& ahead, const HeadChunk& chunk, const Tensors&... tensors) const {
    ahead.clear();
    (ahead.add(rows(tensors, chunk)), ...);
  }

  // Shares [0, count()) out. A head's work on one token is about that of streaming `width` elements.
  void in_parallel(Index width, FunctionRef<void(Range)> work) const;

 private:
  const Chunking& chunking_;
  Chunks chunks_;
  Index heads_;
};

}  // namespace tegula
