#include "attention/attend/schedule.h"

#include <algorithm>

#include "core/executor.h"
#include "core/isa.h"

namespace tegula {
namespace {

constexpr Index kTasksPerThread = 4;
constexpr Index kLeastKeysOfASplit = 2 * kKeysAtOnce;
constexpr double kProductsWorthThreads = 1 << 16;

// In multiply-adds for each channel. Reading a key takes as long as a few rows of those.
double cost_of(const AttentionTask& task) {
  return static_cast<double>(task.rows.size() + 4) * static_cast<double>(task.keys.size() + 1);
}

// More rows spread the reading of a key, but their queries and sums must stay in the cache.
Index rows_at_once(const AttentionParams& params, Index strip) {
  const Index row_bytes = std::max<Index>(params.q.sizes[3] + params.v.sizes[3], 64) * Index{sizeof(float)};
  const Index all_rows = params.q.sizes[0] * params.q.sizes[1] * params.q.sizes[2];
  const Index rows = std::min(l2_cache_bytes() * 3 / 8 / row_bytes, all_rows / (kTasksPerThread * thread_count()));
  return std::max<Index>(rows / strip, 1) * strip;
}

std::vector<AttentionTask> cut_by_rows(const AttentionParams& params, const std::vector<AttendedSequence>& sequences,
                                       Index strip) {
  const Index most_rows = rows_at_once(params, strip);
  std::vector<AttentionTask> tasks;
  for (const AttendedSequence& sequence : sequences) {
    for (Index key_head = 0; key_head < params.k.sizes[2]; ++key_head) {
      const Group group(params, sequence, key_head);
      const Index parts = ceil_div(group.row_count(), most_rows);
      // Late rows see the most keys, and so go first.
      for (Index part = parts - 1; part >= 0; --part) {
        const Range rows = share(group.row_count(), parts, part, strip);
        tasks.push_back({&sequence, key_head, rows, group.keys_of_any(rows)});
      }
    }
  }
  return tasks;
}

}  // namespace

AttentionSchedule schedule_attention(const AttentionParams& params, const std::vector<AttendedSequence>& sequences,
                                     Index strip) {
  const std::vector<AttentionTask> whole = cut_by_rows(params, sequences, strip);
  double total = 0;
  for (const AttentionTask& task : whole) total += cost_of(task);
  const auto channels = static_cast<double>(params.q.sizes[3] + params.v.sizes[3]);
  const double fair_cost = total / static_cast<double>(kTasksPerThread * thread_count());

  AttentionSchedule schedule;
  schedule.is_worth_threads = thread_count() > 1 && total * channels >= kProductsWorthThreads;
  schedule.tasks.reserve(whole.size());
  for (const AttentionTask& task : whole) {
    const Index parts = std::min(static_cast<Index>(cost_of(task) / fair_cost), task.keys.size() / kLeastKeysOfASplit);
    if (parts <= 1 || !schedule.is_worth_threads) {
      schedule.tasks.push_back(task);
      continue;
    }
    const Index first = std::ssize(schedule.tasks);
    schedule.splits.push_back({first, first + parts});
    for (Index part = 0; part < parts; ++part, schedule.waiting_rows += task.rows.size()) {
      const Range keys = share(task.keys.size(), parts, part, Tile::kPadding);
      schedule.tasks.push_back({task.sequence,
                                task.key_head,
                                task.rows,
                                {task.keys.begin + keys.begin, task.keys.begin + keys.end},
                                schedule.waiting_rows});
    }
  }
  return schedule;
}

}  // namespace tegula
