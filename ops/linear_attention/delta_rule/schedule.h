#pragma once

// How the rule is shared among threads. Sequences and heads are independent, and when they are too few there are two
// more ways to cut:
//   - The state's columns are independent too. Each slice of them repeats the work on q and k.
//   - A run of tokens maps the state S to M S + B. All but the last segment of a sequence first find their M and B, at
//     once; a short scan then gives each segment its starting state. That more than doubles the work.
// In the backward pass the value heads of one key head share a task, and only time is cut. Sweeps from both ends of a
// sequence first find the state and its gradient at each cut; they are shared out by value head and slice.

#include <vector>

#include "core/function_ref.h"
#include "linear_attention/delta_rule/kernel.h"

namespace tegula {

struct Segment {
  Index sequence = 0;
  Index batch = 0;
  Range tokens;
  bool is_first = true;
  bool is_last = true;
  // Numbers the cuts. This segment ends at `cut` unless it is the last, and starts at `cut - 1` unless it is the first.
  Index cut = 0;

  // Of [N, HV, K, V]. It has null data if they are absent.
  MatrixView state_of(const TensorView& states, Index head) const {
    return states ? states.matrix_at(sequence, head) : MatrixView{};
  }
};

struct DeltaRuleSchedule {
  // Columns are cut at multiples of this, which keeps the vectors of every instruction set whole.
  static constexpr Index kSliceUnit = 16;

  std::vector<Segment> segments;  // of the longest sequence first, so that the last tasks are short
  Index cuts = 0;
  Index slices = 1;
  bool worth_threads = false;

  // Like parallel_for, but on one thread if the work is not worth more.
  void run(Index count, FunctionRef<void(Index)> task) const;
};

// These refuse a cu_seqlens that does not rise from 0 to T.
DeltaRuleSchedule schedule_delta_rule(const DeltaRuleParams& params, Index threads);
DeltaRuleSchedule schedule_delta_rule_backward(const DeltaRuleParams& params, Index threads);

}  // namespace tegula
