#pragma once

// Where the sequences of a [B, T, ...] tensor lie, and the chunks that they are cut into.

#include <string_view>
#include <vector>

#include "core/api.h"
#include "core/tensor_view.h"

namespace tegula {

// Consecutive tokens of one batch entry.
struct Span {
  Index batch = 0;
  Range tokens;
};

// Each batch entry is a sequence, unless cu_seqlens [N + 1] packs N of them into a batch of one. Any may be empty.
class TEGULA_API Sequences {
 public:
  // Refuses, in the name of `op`, a cu_seqlens that does not rise from 0 to `tokens`.
  Sequences(std::string_view op, const TensorView& cu_seqlens, Index batch, Index tokens,
            std::string_view argument = "cu_seqlens");

  bool are_packed() const { return !bounds_.empty(); }
  Index count() const { return count_; }
  Span operator[](Index sequence) const {
    return are_packed() ? Span{0, {bounds_[sequence], bounds_[sequence + 1]}} : Span{sequence, {0, tokens_}};
  }

 private:
  Index count_;
  Index tokens_;
  std::vector<Index> bounds_;
};

// Chunks restart with each sequence, whose last one may be short. They are numbered sequence after sequence.
class TEGULA_API Chunks {
 public:
  // `length` must be positive.
  Chunks(Sequences sequences, Index length);

  const Sequences& sequences() const { return sequences_; }
  Index count() const { return first_of(sequences_.count()); }
  // The most tokens that any chunk has.
  Index longest() const { return longest_; }
  Range of_sequence(Index sequence) const { return {first_of(sequence), first_of(sequence + 1)}; }
  Span operator[](Index chunk) const;

 private:
  Index first_of(Index sequence) const { return firsts_.empty() ? sequence * per_sequence_ : firsts_[sequence]; }

  Sequences sequences_;
  Index longest_ = 0;
  Index per_sequence_ = 0;     // unless they are packed
  std::vector<Index> firsts_;  // if they are
};

}  // namespace tegula
