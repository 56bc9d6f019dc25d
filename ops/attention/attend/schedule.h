#pragma once

// Cuts a call into tasks: by sequence and key head, then by rows, and only then by keys.

#include <vector>

#include "attention/attend/group.h"

namespace tegula {

struct AttentionTask {
  const AttendedSequence* sequence;
  Index key_head;
  Range rows;
  Range keys;
  // If other tasks have the rest of these rows' keys, where its results wait for theirs. Otherwise -1.
  Index first_waiting_row = -1;
};

struct AttentionSchedule {
  std::vector<AttentionTask> tasks;
  std::vector<Range> splits;  // of tasks that have the same rows
  Index waiting_rows = 0;     // bounded by the number of threads
  bool is_worth_threads = false;
};

// A task gets a multiple of `strip` rows, apart from a group's last.
AttentionSchedule schedule_attention(const AttentionParams& params, const std::vector<AttendedSequence>& sequences,
                                     Index strip);

}  // namespace tegula
