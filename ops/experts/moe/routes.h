#pragma once

// Which token goes to which expert.

#include <cstdint>

#include "core/scratch.h"
#include "core/tensor_view.h"

namespace tegula::moe {

inline Index integer_at(const MatrixView& matrix, Index row, Index col) {
  const void* place = matrix.at(row, col);
  return matrix.dtype == DType::i32 ? *static_cast<const std::int32_t*>(place)
                                    : *static_cast<const std::int64_t*>(place);
}

// Refuses the first index that lies outside `allowed`.
void check_indices(const char* op, const char* argument, const MatrixView& indices, Range allowed);

// The choices that fall on some experts, as rows in the order of the experts and then of the tokens.
class Routes {
 public:
  struct Choice {
    Index token;
    Index rank;  // its column in topk_ids
  };

  Routes(Scratch& scratch, const MatrixView& topk_ids, Range experts);

  Index expert_count() const { return expert_count_; }
  Index row_count() const { return starts_[expert_count_]; }
  const Choice& operator[](Index row) const { return choices_[row]; }

  // Here experts count from the first of the range.
  Range rows_of(Index expert) const { return {starts_[expert], starts_[expert + 1]}; }
  Range rows_of(Index expert, Range tokens) const;

 private:
  Index expert_count_;
  Index* starts_;
  Choice* choices_;
};

}  // namespace tegula::moe
