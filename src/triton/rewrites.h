#pragma once

#include "triton/ir.h"

namespace tegula::triton {

// Brings the kernel into the form that the analyses and emitters expect:
//   - Each tt.call holds a copy of its callee as its region.
//   - Blocks come in an order in which branches only go forwards, and values are defined before they are used.
//   - A loop that only ever adds one number to all of a tensor of pointers or integers carries just the sum of those.
//   - A reduction or scan that only adds or multiplies narrow floats does so in f32.
void prepare(Module& module);

}  // namespace tegula::triton
