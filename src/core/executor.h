#pragma once

#include "core/api.h"
#include "core/function_ref.h"
#include "core/index.h"

namespace tegula {

// A source of threads. PyTorch's bridge installs its own; a ThreadPool serves otherwise.
class TEGULA_API Executor {
 public:
  virtual ~Executor() = default;

  virtual int thread_count() const = 0;

  // Calls `worker`, which does not throw, on at least one thread and at most `threads`, and waits for every call. Each
  // call gets another number below `threads`: if possible, the one that its thread had last time.
  virtual void run(int threads, FunctionRef<void(int)> worker) = 0;
};

// Returns the executor that was installed before. Null stands for the default.
TEGULA_API Executor* install_executor(Executor* executor);

// How many threads a parallel_for called here could use: 1 inside a task.
TEGULA_API int thread_count();

// Runs task(0) ... task(count - 1). Each thread starts on its own stretch of them, the same in every call, so that data
// stays in one core's cache from operator to operator; then it helps the others. Tasks cannot wait for each other, and
// run with denormals flushed to zero. After an exception no further task starts, and it is rethrown.
TEGULA_API void parallel_for(Index count, FunctionRef<void(Index)> task);

// Streaming fewer elements than this takes about as long as handing them to another thread.
inline constexpr Index kElementsWorthATask = 8192;

// Cuts [0, total) into ranges, a few for each thread, but none much shorter than `grain`.
TEGULA_API void parallel_ranges(Index total, Index grain, FunctionRef<void(Range)> task);

}  // namespace tegula
