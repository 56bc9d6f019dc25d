#include "core/executor.h"

#include <algorithm>
#include <atomic>
#include <latch>
#include <limits>
#include <stdexcept>
#include <thread>

#include "core/flush_denormals.h"
#include "fixtures.h"

namespace tegula::test {
namespace {

bool flushes_denormals() {
  const volatile float least_normal = std::numeric_limits<float>::min();
  const volatile float half = least_normal / 2;
  return half == 0;
}

bool each_task_runs_once(Index count) {
  std::vector<std::atomic<int>> runs(count);
  parallel_for(count, [&](Index task) { ++runs.at(task); });
  return std::ranges::all_of(runs, [](const std::atomic<int>& times) { return times == 1; });
}

// Ordinary tasks may not wait for each other. These do, so that no thread takes two.
void on_each_thread(ThreadPool& pool, FunctionRef<void()> function) {
  std::latch all(pool.thread_count());
  pool.run(pool.thread_count(), [&](int) {
    all.arrive_and_wait();
    function();
  });
}

TEST(ParallelFor, RunsEachTaskOnce) {
  for (const int count : {1, 2, 7}) {
    const Threads threads(count);
    EXPECT_EQ(thread_count(), count);
    for (const Index tasks : {0, 1, 2, 1000}) EXPECT_TRUE(each_task_runs_once(tasks));
  }
}

TEST(ParallelFor, WorksWithNoExecutorInstalled) { EXPECT_TRUE(each_task_runs_once(100)); }

TEST(ParallelFor, OneThreadCanDoTheWorkOfAll) {
  struct LastThreadOnly : Executor {
    int thread_count() const override { return 5; }
    void run(int threads, FunctionRef<void(int)> worker) override { worker(threads - 1); }
  } executor;
  Executor* previous = install_executor(&executor);
  EXPECT_TRUE(each_task_runs_once(23));
  install_executor(previous);
}

TEST(ParallelFor, AsksForNoMoreThreadsThanTasks) {
  const Threads threads(4);
  for (const Index tasks : {0, 1, 3, 9}) parallel_for(tasks, [](Index) {});
  EXPECT_EQ(threads.phases(), (std::vector{3, 4}));
}

TEST(ParallelFor, CarriesAnExceptionOutOfAnyThread) {
  const Threads threads(4);
  const std::thread::id caller = std::this_thread::get_id();
  std::latch all(4);
  const auto fail_elsewhere = [&](Index) {
    all.arrive_and_wait();
    if (std::this_thread::get_id() != caller) throw std::out_of_range("from a task");
  };
  EXPECT_THROW(parallel_for(4, fail_elsewhere), std::out_of_range);
  EXPECT_EQ(thread_count(), 4);
  EXPECT_TRUE(each_task_runs_once(100));
}

TEST(ParallelFor, StartsNoTaskAfterAnException) {
  const Threads threads(1);
  std::vector<Index> started;
  const auto fail_third = [&](Index task) {
    started.push_back(task);
    if (task == 2) throw std::invalid_argument("from a task");
  };
  EXPECT_THROW(parallel_for(10, fail_third), std::invalid_argument);
  EXPECT_EQ(started, (std::vector<Index>{0, 1, 2}));
  EXPECT_FALSE(flushes_denormals());
}

TEST(ParallelFor, RunsANestedLoopOnTheSameThread) {
  const Threads threads(4);
  parallel_for(8, [](Index) {
    const std::thread::id outer = std::this_thread::get_id();
    parallel_for(8, [&](Index) { EXPECT_EQ(std::this_thread::get_id(), outer); });
    EXPECT_TRUE(each_task_runs_once(8));
    EXPECT_EQ(thread_count(), 1);
    EXPECT_TRUE(flushes_denormals());
  });
  EXPECT_EQ(threads.phases().size(), 1);
}

TEST(ParallelFor, FlushesDenormalsOnlyDuringTasks) {
  ThreadPool pool(4);
  Executor* previous = install_executor(&pool);
  std::latch all(4);
  parallel_for(4, [&](Index) {
    all.arrive_and_wait();
    EXPECT_TRUE(flushes_denormals());
  });
  on_each_thread(pool, [] { EXPECT_FALSE(flushes_denormals()); });
  EXPECT_EQ(install_executor(previous), &pool);
}

TEST(ParallelFor, LeavesACallerThatFlushesFlushing) {
  const FlushDenormals flush;
  parallel_for(1, [](Index) {});
  EXPECT_TRUE(flushes_denormals());
}

TEST(ParallelRanges, CoverTheTotalInPiecesOfAtLeastTheGrain) {
  const Threads threads(3);
  for (const Index total : {0, 1, 10, 1000}) {
    for (const Index grain : {0, 1, 7, 400, 5000}) {
      std::vector<int> visits(total);
      parallel_ranges(total, grain, [&](Range range) {
        EXPECT_GE(range.size(), std::clamp<Index>(grain, 1, total));
        for (Index index = range.begin; index < range.end; ++index) ++visits.at(index);
      });
      EXPECT_EQ(visits, std::vector<int>(total, 1));
    }
  }
}

TEST(ThreadPool, GivesEachOfTheThreadsAskedForItsOwnNumber) {
  ThreadPool pool(8);
  for (int round = 0; round < 100; ++round) {
    std::atomic<int> calls = 0;
    std::atomic<int> numbers = 0;
    std::latch all(3);
    pool.run(3, [&](int number) {
      numbers |= 1 << number;
      if (++calls <= 3) all.arrive_and_wait();
    });
    ASSERT_EQ(calls, 3);
    ASSERT_EQ(numbers, 0b111);
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  const Threads threads(3);
  std::array<std::jthread, 4> callers;
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int round = 0; round < 200; ++round) ASSERT_TRUE(each_task_runs_once(20));
    });
  }
}

}  // namespace
}  // namespace tegula::test
