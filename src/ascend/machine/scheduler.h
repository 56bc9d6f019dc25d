#pragma once

#include "ascend/machine/machine.h"
#include "core/function_ref.h"

namespace tegula::ascend {

struct Programs {
  FunctionRef<void()> cube, vector;
  Range code;  // the segment that holds the kernel
};

// Runs every block, unless a finding stops the launch. With `debugs`, an attached debugger stops at the first error.
void run_blocks(Machine& machine, const Programs& programs, double timeout, bool debugs);

}  // namespace tegula::ascend
