#include <algorithm>
#include <cmath>

#include "attention/attend/cpu_methods.h"
#include "attention/attend/schedule.h"
#include "core/executor.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

void sum_over_keys(const SoftmaxSums& sums, const Group& group, const AttentionTask& task) {
  if (task.keys.size() == 0) {
    std::fill_n(sums.peaks, task.rows.size(), kHidden);
    std::fill_n(sums.weights, task.rows.size(), 0.0f);
    return;
  }
  (task.rows.size() <= kFewRows ? attend_with_few_rows : attend_in_strips)(sums, group, task.rows, task.keys);
}

// For the same rows, and other keys.
void add_sums(const SoftmaxSums& to, const SoftmaxSums& from) {
  for (Index row = 0; row < to.values.rows; ++row) {
    const float peak = std::max(to.peaks[row], from.peaks[row]);
    const F32 shift = shift_for(simd::broadcast(peak));
    const F32 kept = simd::exp(to.peaks[row] - shift);
    const F32 added = simd::exp(from.peaks[row] - shift);
    to.peaks[row] = peak;
    to.weights[row] = to.weights[row] * kept[0] + from.weights[row] * added[0];
    for (Index col = 0; col < to.values.cols; col += kLanes) {
      float* place = to.values[row] + col;
      simd::store(place, simd::fma(simd::load(place), kept, simd::load(from.values[row] + col) * added));
    }
  }
}

void store_results(const SoftmaxSums& sums, const Group& group, Range rows) {
  for (Index row = 0; row < rows.size(); ++row) {
    const float weight = sums.weights[row];
    for (Index col = 0; col < sums.values.cols; col += kLanes) {
      simd::store(sums.values[row] + col, weight == 0 ? F32{} : simd::load(sums.values[row] + col) / weight);
    }
    sums.peaks[row] += std::log(weight);
  }
  for_each_run(group.out(), rows, sums.values, tile::store);
  for_each_run(group.lse(), rows, {sums.peaks, rows.size(), 1, 1}, tile::store);
}

}  // namespace

void attend(const AttentionParams& params) {
  const std::vector<AttendedSequence> sequences = list_sequences(params);
  const AttentionSchedule schedule = schedule_attention(params, sequences, kStrip);
  const Index width = params.v.sizes[3];
  Scratch shared;
  const SoftmaxSums waiting = SoftmaxSums::uninitialised(shared, schedule.waiting_rows, width);
  const auto waiting_sums = [&](const AttentionTask& task) {
    return waiting.row_range({task.first_waiting_row, task.first_waiting_row + task.rows.size()});
  };

  const Index count = std::ssize(schedule.tasks);
  const Index batch = schedule.is_worth_threads ? 1 : std::max<Index>(count, 1);
  parallel_for(count / batch, [&](Index first) {
    for (Index number = first; number < first + batch; ++number) {
      const AttentionTask& task = schedule.tasks[number];
      const Group group(params, *task.sequence, task.key_head);
      if (task.first_waiting_row >= 0) {
        sum_over_keys(waiting_sums(task), group, task);
        continue;
      }
      Scratch scratch;
      const SoftmaxSums sums = SoftmaxSums::uninitialised(scratch, task.rows.size(), width);
      sum_over_keys(sums, group, task);
      store_results(sums, group, task.rows);
    }
  });

  // Little waits, so this is seldom worth a second thread.
  const Index splits = std::ssize(schedule.splits);
  parallel_ranges(splits, kElementsWorthATask * splits / std::max<Index>(schedule.waiting_rows * width, 1),
                  [&](Range range) {
                    for (Index split = range.begin; split < range.end; ++split) {
                      const Range parts = schedule.splits[split];
                      const AttentionTask& task = schedule.tasks[parts.begin];
                      for (Index part = parts.begin + 1; part < parts.end; ++part)
                        add_sums(waiting_sums(task), waiting_sums(schedule.tasks[part]));
                      store_results(waiting_sums(task), Group(params, *task.sequence, task.key_head), task.rows);
                    }
                  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(attend);
