#include "core/executor.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include "core/flush_denormals.h"
#include "core/thread_pool.h"

namespace tegula {
namespace {

// More ranges than threads, so that the others make up for a thread that is held up.
constexpr Index kRangesPerThread = 4;

std::atomic<Executor*> installed{nullptr};
thread_local bool inside_task = false;

struct alignas(kCacheLine) Stretch {
  std::atomic<Index> taken{0};
};

class TaskScope {
 public:
  TaskScope() : nested_(std::exchange(inside_task, true)) {}
  ~TaskScope() { inside_task = nested_; }
  TaskScope(const TaskScope&) = delete;
  TaskScope& operator=(const TaskScope&) = delete;

 private:
  FlushDenormals flush_;
  bool nested_;
};

Executor& executor() {
  if (Executor* chosen = installed.load()) return *chosen;
  static ThreadPool pool(std::max(1, static_cast<int>(std::thread::hardware_concurrency())));
  return pool;
}

}  // namespace

Executor* install_executor(Executor* executor) { return installed.exchange(executor); }

int thread_count() { return inside_task ? 1 : executor().thread_count(); }

void parallel_for(Index count, FunctionRef<void(Index)> task) {
  const auto threads = static_cast<int>(std::min<Index>(count, thread_count()));
  if (threads <= 1) {
    const TaskScope scope;
    for (Index index = 0; index < count; ++index) task(index);
    return;
  }

  std::vector<Stretch> stretches(threads);
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  executor().run(threads, [&](int worker) {
    const TaskScope scope;
    try {
      for (int turn = 0; turn < threads; ++turn) {
        const int owner = (worker + turn) % threads;
        const Range range = share(count, threads, owner);
        std::atomic<Index>& taken = stretches[owner].taken;
        // Looking first spares a finished stretch's cache line from every thread's write.
        while (!failed && taken.load(std::memory_order_relaxed) < range.size()) {
          if (const Index next = taken++; next < range.size()) task(range.begin + next);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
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
