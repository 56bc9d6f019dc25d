#include "experts/moe/routes.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "core/error.h"

namespace tegula::moe {

void check_indices(const char* op, const char* argument, const MatrixView& indices, Range allowed) {
  for (Index row = 0; row < indices.rows; ++row) {
    for (Index col = 0; col < indices.cols; ++col) {
      if (const Index index = integer_at(indices, row, col); index < allowed.begin || index >= allowed.end) {
        refuse(op, argument, "within [" + std::to_string(allowed.begin) + ", " + std::to_string(allowed.end) + ")",
               std::to_string(index));
      }
    }
  }
}

// A counting sort. Each expert's start serves as its cursor, and so ends up one place on, where the next one's belongs.
Routes::Routes(Scratch& scratch, const MatrixView& topk_ids, Range experts)
    : expert_count_(experts.size()),
      starts_(scratch.take<Index>(expert_count_ + 2)),
      choices_(scratch.take<Choice>(topk_ids.rows * topk_ids.cols)) {
  const auto for_each_choice = [&](auto visit) {
    for (Index token = 0; token < topk_ids.rows; ++token) {
      for (Index rank = 0; rank < topk_ids.cols; ++rank) {
        const Index id = integer_at(topk_ids, token, rank);
        if (id >= experts.begin && id < experts.end) visit(id - experts.begin, Choice{token, rank});
      }
    }
  };
  std::fill_n(starts_, expert_count_ + 2, 0);
  for_each_choice([&](Index expert, Choice /*choice*/) { ++starts_[expert + 2]; });
  std::partial_sum(starts_, starts_ + expert_count_ + 2, starts_);
  for_each_choice([&](Index expert, Choice choice) { choices_[starts_[expert + 1]++] = choice; });
}

Range Routes::rows_of(Index expert, Range tokens) const {
  const auto first_row_from = [&](Index token) {
    const auto is_earlier = [token](const Choice& choice) { return choice.token < token; };
    return std::partition_point(choices_ + starts_[expert], choices_ + starts_[expert + 1], is_earlier) - choices_;
  };
  return {first_row_from(tokens.begin), first_row_from(tokens.end)};
}

}  // namespace tegula::moe
