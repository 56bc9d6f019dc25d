#include "core/executor.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>

#include "core/flush_denormals.h"
#include "core/thread_pool.h"

namespace tegula {
namespace {

// More ranges than threads, so that the others make up for a thread that is held up.
constexpr Index kRangesPerThread = 4;

std::atomic<Executor*> installed{nullptr};
thread_local bool inside_task = false;

Executor& executor() {
  if (Executor* chosen = installed.load()) return *chosen;
  static ThreadPool pool(std::max(1, static_cast<int>(std::thread::hardware_concurrency())));
  return pool;
}

}  // namespace

Executor* install_executor(Executor* executor) { return installed.exchange(executor); }

int thread_count() { return inside_task ? 1 : executor().thread_count(); }

void parallel_for(Index count, FunctionRef<void(Index)> task) {
  std::atomic<Index> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;

  const auto worker = [&] {
    const FlushDenormals flush;
    const bool nested = inside_task;
    inside_task = true;
    try {
      for (Index index = next++; index < count; index = next++) task(index);
    } catch (...) {
      next = count;
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    inside_task = nested;
  };

  const auto threads = static_cast<int>(std::min<Index>(count, thread_count()));
  if (threads > 1) {
    executor().run(threads, worker);
  } else {
    worker();
  }
  if (failure) std::rethrow_exception(failure);
}

void parallel_ranges(Index total, Index grain, FunctionRef<void(Range)> task) {
  if (total == 0) return;
  const Index threads = thread_count();
  Index parts = std::clamp<Index>(total / std::max<Index>(grain, 1), 1, threads * kRangesPerThread);
  if (parts > threads) parts -= parts % threads;
  parallel_for(parts, [&](Index part) { task(share(total, parts, part)); });
}

}  // namespace tegula
