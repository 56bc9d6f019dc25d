#pragma once

#include <gtest/gtest.h>

#include <mutex>
#include <vector>

#include "core/executor.h"
#include "core/isa.h"
#include "core/scratch.h"
#include "core/thread_pool.h"

namespace tegula::test {

// While it lives, parallel work goes to a pool of this many threads, however many cores there are.
class Threads final : Executor {
 public:
  explicit Threads(int count) : pool_(count), previous_(install_executor(this)) {}
  ~Threads() override { install_executor(previous_); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;

  // For each parallel_for so far that used the pool, how many threads it had tasks for.
  std::vector<int> phases() const {
    const std::scoped_lock lock(mutex_);
    return phases_;
  }

 private:
  int thread_count() const override { return pool_.thread_count(); }
  void run(int threads, FunctionRef<void(int)> worker) override {
    {
      const std::scoped_lock lock(mutex_);
      phases_.push_back(threads);
    }
    pool_.run(threads, worker);
  }

  ThreadPool pool_;
  Executor* previous_;
  mutable std::mutex mutex_;
  std::vector<int> phases_;
};

// Runs a test on one instruction set, with scratch memory that starts as NaN.
class OnIsa : public testing::TestWithParam<Isa> {
 protected:
  OnIsa() { select_isa(name_of(GetParam())); }
  ~OnIsa() override {
    select_isa(name_of(previous_isa_));
    set_poisoning(was_poisoning_);
  }

 private:
  Isa previous_isa_ = active_isa();
  bool was_poisoning_ = set_poisoning(true);
  Threads threads_{3};
};

}  // namespace tegula::test

// Declares a suite whose TEST_P run on each instruction set that this CPU has.
#define TEGULA_SUITE_ON_EACH_ISA(Suite)                                           \
  class Suite : public OnIsa {}; /* NOLINT(bugprone-macro-parentheses): a name */ \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(supported_isas()),          \
                           [](const auto& test) { return name_of(test.param); })
