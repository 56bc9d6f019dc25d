#pragma once

namespace tegula {

template <class Signature>
class FunctionRef;

// A borrowed callable, for parameters. Unlike std::function it never allocates.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* target, Args... args) {
          return static_cast<Result>((*static_cast<const Callable*>(target))(args...));
        }) {}

  Result operator()(Args... args) const { return call_(callable_, args...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace tegula
