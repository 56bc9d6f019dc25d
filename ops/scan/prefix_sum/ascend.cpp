// A product with a triangle of ones would be faster, but would spread an infinity backwards as NaN.

#include "scan/prefix_sum/ascend.h"

#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/io.h"

namespace tegula::npu {

constexpr int kRun = ScanLevel::kRun;

AICORE inline Matrix runs_of(Matrix row, Index first, Index count, Index length) {
  row.stride = kRun;
  return row[{first, 0, count, length}];
}

AICORE inline void scan_level(const ScanLevel& level) {
  struct Blocks : Ub {
    Block<kRun, kRun> runs{*this}, turned{*this};
    Line<kRun> carries{*this};
  };
  auto b = allocate<Blocks>();
  Io io;
  for (Index task = first_task(); task < level.tasks(); task += task_step()) {
    const bool is_last = task + 1 == level.tasks();
    const Index first = is_last ? level.whole_runs() : task * kRun;
    const Index count = is_last ? 1 : least(kRun, level.whole_runs() - first);
    const Index length = is_last ? level.x.cols % kRun : kRun;
    if (!level.out && is_last) {
      fill(b.carries.shaped(1, 1), 0);
      io.store(level.carries.col_range(0, 1), b.carries);
    } else if (!level.out) {
      io.load(b.runs, runs_of(level.x, first, count, length));
      row_sums(b.carries, b.runs);
      io.store(level.carries.col_range(first + 1, count), b.carries);
    } else if (length > 0) {
      // The lanes of a vector cannot be shifted, so the sums go down columns.
      io.load(b.runs, runs_of(level.x, first, count, length));
      transpose(b.turned, b.runs);
      sum_down(b.turned);
      if (level.carries) {
        io.load(b.carries, level.carries.col_range(first, count));
        add(b.turned, b.turned, per_col(b.carries));
      }
      transpose(b.runs, b.turned);
      io.store(runs_of(level.out, first, count, length), b.runs);
    }
  }
}

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, scan_level, ScanLevel);
