#pragma once

// What kind of thing each op does.

#include <optional>

#include "triton/ir.h"

namespace tegula::triton {

// Each element of its result follows from the same element of each operand, and it has no effect.
bool is_elementwise(const Op& op);

// It makes a tensor out of nothing, out of a scalar, or out of the elements of another: there is no work in it.
bool is_view(const Op& op);

// For each axis of a result, the operand's axis that it is. None if the operand does not vary along it.
using AxisMap = std::vector<std::optional<std::size_t>>;

// For the views that only add, drop, repeat or reorder whole axes.
std::optional<AxisMap> axis_map(const Op& op);

// An arith.constant, or a ub.poison, for which any constant will do.
inline bool is_constant(const Op& op) { return op.name == "arith.constant" || op.name == "ub.poison"; }

// All its elements are one scalar or one literal.
inline bool is_splat(const Value* value) {
  return value->comes_from("tt.splat") || value->comes_from("arith.constant");
}

// A constant, and not -0.
bool is_zero(const Value* value);

// There is nothing to do, since a program is one sequence of ops, and a launch follows the last.
bool is_idle(const Op& op);

// Atomics count even if they only read, since what is loaded after them must be new.
bool writes_memory(const Op& op);

inline bool is_loop(const Op& op) { return op.name == "scf.for" || op.name == "scf.while"; }

// What an scf.for carries into its first turn.
std::vector<Value*> initial_values(const Op& loop);

}  // namespace tegula::triton
