#include "gemm/scheduler.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/executor.h"

namespace tegula::gemm {
namespace {

// Groups differ in size, so each thread needs several tasks to even them out.
constexpr Index kUnevenTasksPerThread = 4;

// What a block costs beyond its products, as so many more rows and columns.
constexpr Index kRowsToPackB = 24;
constexpr Index kColsToReadA = 6;

using Compute = FunctionRef<void(const Problem&, Range, Range)>;

// The blocks of one item's c.
class Grid {
 public:
  Grid(const MatrixView& c, const Tiling& tiling)
      : tiling_(tiling),
        m_(tiling.is_transposed ? c.cols : c.rows),
        n_(tiling.is_transposed ? c.rows : c.cols),
        down_(ceil_div(m_, tiling.most_rows)),
        across_(ceil_div(n_, tiling.most_cols)) {}

  Index size() const { return down_ * across_; }

  // Cuts further if the threads would then finish `count` such items sooner. For each width of a block, it tries the
  // most cuts of the rows that fit in the fewest rounds of tasks, or in one more.
  void balance(Index count, Index threads) {
    if (threads == 1 || size() == 0) return;
    const Index row_units = ceil_div(m_, tiling_.row_unit);
    const Index col_units = ceil_div(n_, tiling_.col_unit);
    const Index least_down = down_;
    Index least_time = std::numeric_limits<Index>::max();
    for (Index across = across_, width = 0; width != 1; across = ceil_div(col_units, std::max<Index>(width - 1, 1))) {
      width = ceil_div(col_units, across);
      const Index fewest_rounds = ceil_div(count * least_down * across, threads);
      for (const Index rounds : {fewest_rounds, fewest_rounds + 1}) {
        const Index height = ceil_div(row_units, std::min(rounds * threads / (count * across), row_units));
        const Index down = ceil_div(row_units, height);
        const Index rows = std::min(height * tiling_.row_unit, m_);
        const Index cols = std::min(width * tiling_.col_unit, n_);
        const Index time = ceil_div(count * down * across, threads) * (rows + kRowsToPackB) * (cols + kColsToReadA);
        if (time >= least_time) continue;
        least_time = time;
        down_ = down;
        across_ = across;
      }
    }
  }

  void compute_block(const Problem& item, Index block, Compute compute) const {
    const Range rows = share(m_, down_, block / across_, tiling_.row_unit);
    const Range cols = share(n_, across_, block % across_, tiling_.col_unit);
    tiling_.is_transposed ? compute(item.transposed(), rows, cols) : compute(item, rows, cols);
  }

 private:
  const Tiling& tiling_;
  Index m_, n_, down_, across_;
};

Index threads_for(const Problem& problem) {
  return std::clamp<Index>(work_of(problem) / kProductsWorthAThread, 1, thread_count());
}

// With one thread, all run here, but inside a task all the same.
void run_tasks(Index count, Index threads, FunctionRef<void(Index)> task) {
  if (threads > 1) return parallel_for(count, task);
  parallel_for(1, [&](Index) {
    for (Index index = 0; index < count; ++index) task(index);
  });
}

void deal_alike(const Problem& problem, const Tiling& tiling, Compute compute) {
  const Index count = problem.count();
  const Index threads = threads_for(problem);
  Grid grid(problem.c, tiling);
  grid.balance(count, threads);
  run_tasks(count * grid.size(), threads, [&](Index task) {
    if (problem.batches.empty()) return grid.compute_block(problem, task, compute);
    grid.compute_block(problem.item(task / grid.size()), task % grid.size(), compute);
  });
}

void deal_groups(const Problem& problem, const Tiling& tiling, Compute compute) {
  const Index threads = threads_for(problem);
  const Index work_of_a_task = std::max(work_of(problem) / (kUnevenTasksPerThread * threads), kProductsWorthAThread);
  const auto grid_of = [&](const Problem& item) {
    Grid grid(item.c, tiling);
    const Index parts = threads == 1 ? 1 : ceil_div(work_of(item), work_of_a_task);
    if (parts > grid.size()) grid.balance(1, parts);
    return grid;
  };
  std::vector<Index> first_tasks(problem.count() + 1);
  for (Index group = 0; group < problem.count(); ++group) {
    first_tasks[group + 1] = first_tasks[group] + grid_of(problem.item(group)).size();
  }
  run_tasks(first_tasks.back(), threads, [&](Index task) {
    const Index group = std::ranges::upper_bound(first_tasks, task) - first_tasks.begin() - 1;
    const Problem item = problem.item(group);
    grid_of(item).compute_block(item, task - first_tasks[group], compute);
  });
}

}  // namespace

void for_each_block(const Problem& problem, const Tiling& tiling, Compute compute) {
  (problem.slicing == Slicing::none ? deal_alike : deal_groups)(problem, tiling, compute);
}

void for_each_item(const Problem& problem, FunctionRef<void(const Problem&)> compute) {
  if (problem.batches.empty()) return compute(problem);
  const Index count = problem.count();
  const Index work_each = work_of(problem) / count + 1;
  const auto compute_some = [&](Range some) {
    for (Index index = some.begin; index < some.end; ++index) compute(problem.item(index));
  };
  const bool idles_threads = 8 * round_up(count, thread_count()) > 9 * count;
  if (idles_threads && work_each >= 2 * kProductsWorthAThread) return compute_some({0, count});
  parallel_ranges(count, kProductsWorthAThread / work_each, compute_some);
}

Index work_of(const Problem& problem) {
  constexpr Index kThinnest = 8;
  const Index count = problem.count();
  const auto in_all = [&](Slicing slicing, Index length) {
    return problem.slicing == slicing && count > 0 ? problem.ends.back() : count * length;
  };
  const Index cols = std::max(problem.c.cols, kThinnest);
  if (problem.slicing == Slicing::k) {
    return std::max(in_all(Slicing::k, 0), count * kThinnest) * std::max(problem.c.rows, kThinnest) * cols;
  }
  return std::max(in_all(Slicing::m, problem.c.rows), count * kThinnest) * cols * std::max(problem.a.cols, kThinnest);
}

}  // namespace tegula::gemm
