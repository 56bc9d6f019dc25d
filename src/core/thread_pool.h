#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/executor.h"

namespace tegula {

// The executor for programs without PyTorch. It serves one caller at a time; the others work alone meanwhile.
class TEGULA_API ThreadPool final : public Executor {
 public:
  // `threads` counts the caller's own.
  explicit ThreadPool(int threads);
  ~ThreadPool() override;

  int thread_count() const override { return static_cast<int>(helpers_.size()) + 1; }
  void run(int threads, FunctionRef<void(int)> worker) override;

 private:
  void serve();

  std::mutex caller_;
  std::mutex state_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const FunctionRef<void(int)>* worker_ = nullptr;
  int vacancies_ = 0;
  int running_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace tegula
