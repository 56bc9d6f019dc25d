#pragma once

// Finds chunks on the device. Bad bounds give wrong results there, but no access outside a tensor.

#include "npu/device.h"

namespace tegula::npu {

// Consecutive tokens of one batch entry and head.
struct Tokens {
  Index batch = 0, head = 0;
  Index first = 0, count = 0;

  // Of a [B, H, T, ...] tensor with this many heads in all. One with fewer shares each among neighbours.
  AICORE Matrix in(const Matrices& tensor, Index heads) const {
    return tensor.at(batch, head / (heads / tensor.inner)).row_range(first, count);
  }
  AICORE Matrix in(const Matrices& tensor) const { return tensor.at(batch, head).row_range(first, count); }
  AICORE Tokens part(Index offset, Index longest) const {
    return {batch, head, first + offset, most(0, least(longest, count - offset))};
  }
};

// Its calls must ask for rising indices.
class ChunkWalk {
 public:
  AICORE explicit ChunkWalk(const Chunks& chunks) : chunks_(chunks) {}

  AICORE Tokens sequence(Index index, Index head) const {
    if (!chunks_.bounds) return {index, head, 0, chunks_.tokens};
    const Index first = clamped_integer(chunks_.bounds, index, 0, chunks_.tokens);
    return {0, head, first, clamped_integer(chunks_.bounds, index + 1, first, chunks_.tokens) - first};
  }

  AICORE Index first_chunk_of(Index index) {
    if (!chunks_.bounds) return index * chunks_in(0);
    while (sequence_ < index) first_chunk_ += chunks_in(sequence_++);
    return first_chunk_;
  }

  AICORE Tokens chunk(Index index, Index head) {
    if (!chunks_.bounds) sequence_ = index / chunks_in(0);
    while (sequence_ < chunks_.sequences && index >= first_chunk_of(sequence_) + chunks_in(sequence_)) {
      first_chunk_of(sequence_ + 1);
    }
    if (sequence_ == chunks_.sequences) return {};
    return sequence(sequence_, head).part((index - first_chunk_of(sequence_)) * chunks_.length, chunks_.length);
  }

 private:
  AICORE Index chunks_in(Index index) const { return pieces_in(sequence(index, 0).count, chunks_.length); }

  const Chunks& chunks_;
  Index sequence_ = 0, first_chunk_ = 0;
};

}  // namespace tegula::npu
