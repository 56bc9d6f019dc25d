#include "core/sequences.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/error.h"

namespace tegula {

Sequences::Sequences(std::string_view op, const TensorView& cu_seqlens, Index batch, Index tokens,
                     std::string_view argument)
    : count_(cu_seqlens ? cu_seqlens.sizes[0] - 1 : batch), tokens_(tokens) {
  if (!cu_seqlens) return;
  bounds_.reserve(count_ + 1);
  for (Index index = 0; index <= count_; ++index) {
    const Index bound = cu_seqlens.integer(index);
    const bool rises = index == 0 ? bound == 0 : bound >= bounds_.back();
    if (!rises || bound > tokens || (index == count_ && bound != tokens)) {
      refuse(op, argument, "non-decreasing from 0 to " + std::to_string(tokens),
             std::to_string(bound) + " at index " + std::to_string(index));
    }
    bounds_.push_back(bound);
  }
}

Chunks::Chunks(Sequences sequences, Index length) : sequences_(std::move(sequences)) {
  const auto cut = [&](Index sequence) {
    const Index tokens = sequences_[sequence].tokens.size();
    longest_ = std::max(longest_, std::min(tokens, length));
    return tokens == 0 ? 0 : (tokens - 1) / length + 1;
  };
  if (sequences_.are_packed()) {
    firsts_.resize(sequences_.count() + 1);
    for (Index index = 0; index < sequences_.count(); ++index) firsts_[index + 1] = firsts_[index] + cut(index);
  } else if (sequences_.count() > 0) {
    per_sequence_ = cut(0);
  }
}

Span Chunks::operator[](Index chunk) const {
  const Index index =
      firsts_.empty() ? chunk / per_sequence_ : std::ranges::upper_bound(firsts_, chunk) - firsts_.begin() - 1;
  const auto [batch, tokens] = sequences_[index];
  const Index begin = tokens.begin + (chunk - first_of(index)) * longest_;
  return {batch, {begin, std::min(tokens.end, begin + longest_)}};
}

}  // namespace tegula
