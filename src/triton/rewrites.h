#pragma once

#include "triton/parser.h"

namespace tegula::triton {

// Brings the kernel into the form that the analyses and emitters expect:
//   - Each tt.call holds a copy of its callee as its region.
//   - Blocks come in an order in which branches only go forwards, and values are defined before they are used.
//   - A loop that only ever adds one number to all of a tensor of pointers or integers carries just the sum of those.
//   - A reduction or scan that only adds or multiplies narrow floats does so in f32.
void prepare(Module& module);

// For a target without goto. Each branch of a prepared kernel gets its own copy of what follows, so that ways never
// meet again, and its only operand is its condition.
void unfold_branches(Module& module);

// Returns compile(module). Emitters index with `at`, so they need not first check that an op is well formed.
template <class Compile>
auto with_prepared(std::string_view ttir, Compile compile) {
  try {
    Module module = parse(ttir);
    prepare(module);
    return compile(module);
  } catch (const std::out_of_range&) {
    throw CompileError("the TTIR has an op whose operands, results or attributes do not fit together");
  }
}

}  // namespace tegula::triton
