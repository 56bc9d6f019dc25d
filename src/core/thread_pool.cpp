#include "core/thread_pool.h"

namespace tegula {

ThreadPool::ThreadPool(int threads) {
  for (int helper = 1; helper < threads; ++helper) helpers_.emplace_back([this] { serve(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(state_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int threads, FunctionRef<void(int)> worker) {
  const std::unique_lock turn(caller_, std::try_to_lock);
  if (!turn) {
    worker(0);
    return;
  }
  std::unique_lock lock(state_);
  worker_ = &worker;
  vacancies_ = threads - 1;
  lock.unlock();
  posted_.notify_all();

  worker(0);

  lock.lock();
  vacancies_ = 0;
  finished_.wait(lock, [this] { return running_ == 0; });
  worker_ = nullptr;
}

void ThreadPool::serve() {
  std::unique_lock lock(state_);
  while (true) {
    posted_.wait(lock, [this] { return stopping_ || vacancies_ > 0; });
    if (stopping_) return;
    const int number = vacancies_--;
    ++running_;
    lock.unlock();
    (*worker_)(number);
    lock.lock();
    if (--running_ == 0) finished_.notify_one();
  }
}

}  // namespace tegula
