#pragma once

#include <string_view>

#include "core/api.h"
#include "core/isa.h"

namespace tegula {

namespace cuda {
class Queue;
}

// Somewhere other than this CPU's own kernels to send work, such as a simulator.
class TEGULA_API Target {
 public:
  virtual ~Target() = default;

  // `params` points to the struct that the named kernel takes. Throws if the target has no such kernel.
  virtual void launch(std::string_view kernel, const void* params) = 0;
};

// While it lives, the kernels that this thread calls go to `target`. Null brings them back to the CPU.
class TEGULA_API TargetOverride {
 public:
  explicit TargetOverride(Target* target);
  ~TargetOverride();
  TargetOverride(const TargetOverride&) = delete;
  TargetOverride& operator=(const TargetOverride&) = delete;

  static Target* current();

 private:
  Target* previous_;
};

// A kernel's entry point: a table of launchers, called like a function. kernel.h declares it, and TEGULA_CPU_KERNEL
// fills it in. Shapes and types are the caller's to check; a launcher checks values, such as offsets.
template <class Params>
struct Kernel {
  using Launcher = void(const Params&);

  const char* name;
  PerIsa<Launcher*> cpu;
  // Set by TEGULA_CUDA_KERNEL, as its library loads. It cannot read values, so its kernels guard against bad ones.
  mutable void (*cuda)(const Params&, cuda::Queue&) = nullptr;

  void operator()(const Params& params) const {
    if (Target* target = TargetOverride::current()) {
      target->launch(name, &params);
    } else {
      for_active_isa(cpu)(params);
    }
  }
};

}  // namespace tegula

// Follows the definition of tegula::TEGULA_ISA::NAME, at global scope. The table is constant data in the copy for the
// first instruction set, so loading a library runs no instruction that the CPU might lack.
#ifdef TEGULA_FIRST_ISA
#define TEGULA_DECLARE_LAUNCHER(set, operator_set, name) \
  namespace tegula::operator_set {                       \
  decltype(::tegula::name)::Launcher name;               \
  }
#define TEGULA_LAUNCHER_ADDRESS(set, operator_set, name) &::tegula::operator_set::name,
#define TEGULA_CPU_KERNEL(name)                      \
  TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_LAUNCHER, name) \
  decltype(tegula::name) tegula::name = {#name, {TEGULA_FOR_EACH_ISA(TEGULA_LAUNCHER_ADDRESS, name)}}
#else
#define TEGULA_CPU_KERNEL(name) static_assert(true)
#endif
