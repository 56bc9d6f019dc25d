#pragma once

namespace tegula {

template <class Signature>
class FunctionRef;

// A borrowed callable, for parameters. Unlike std::function it never allocates.
template <class... Args>
class FunctionRef<void(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable),
        call_([](const void* target, Args... args) { (*static_cast<const Callable*>(target))(args...); }) {}

  void operator()(Args... args) const { call_(callable_, args...); }

 private:
  const void* callable_;
  void (*call_)(const void*, Args...);
};

}  // namespace tegula
