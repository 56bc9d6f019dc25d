#include "ascend/machine/fiber.h"

namespace tegula::ascend {
namespace {

// makecontext cannot pass a pointer.
thread_local Fiber* resumed = nullptr;

}  // namespace

Fiber::Fiber(std::function<void()> body) : body_(std::move(body)) {
  getcontext(&own_);
  own_.uc_stack = {pointer_to(stack().begin), 0, static_cast<std::size_t>(stack().size())};
  own_.uc_link = &outer_;
  makecontext(&own_, start, 0);
}

void Fiber::start() {
  Fiber& fiber = *resumed;
  fiber.body_();
  fiber.has_ended_ = true;
}

void Fiber::resume() {
  resumed = this;
  swapcontext(&outer_, &own_);
}

void Fiber::pause() { swapcontext(&own_, &outer_); }

}  // namespace tegula::ascend
