#pragma once

#include <ucontext.h>

#include <functional>

#include "ascend/machine/pool.h"

namespace tegula::ascend {

// A function with a stack of its own, which can pause. One that is destroyed while paused is not unwound.
class Fiber {
 public:
  static constexpr Index kStackBytes = Index{8} << 20;

  explicit Fiber(std::function<void()> body);

  void resume();
  void pause();
  bool has_ended() const { return has_ended_; }
  Range stack() const { return stack_.range(); }

 private:
  static constexpr Index kGuardBytes = Index{128} << 10;

  static void start();

  std::function<void()> body_;
  Pooled<kStackBytes, 0, kGuardBytes> stack_;
  ucontext_t own_{}, outer_{};
  bool has_ended_ = false;
};

}  // namespace tegula::ascend
