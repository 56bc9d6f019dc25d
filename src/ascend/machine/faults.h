#pragma once

namespace tegula::ascend {

// While it lives, a fault in a core's program ends only the launch, and so does Ctrl-C in a process that handles it.
class FaultGuard {
 public:
  FaultGuard();
  ~FaultGuard();
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;

  static bool was_interrupted();
};

}  // namespace tegula::ascend
