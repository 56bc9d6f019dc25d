#pragma once

#include "core/index.h"

namespace tegula::ascend {

// While it lives, a fault in a core's program ends only the launch, and so does Ctrl-C in a process that handles it.
// After that, or after `seconds`, it takes the turn from a program that never calls the simulator.
class FaultGuard {
 public:
  FaultGuard(Range program_code, double seconds);
  ~FaultGuard();
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;

  static bool was_interrupted();
};

}  // namespace tegula::ascend
