#pragma once

// Scalar ops as C++ expressions over npu/triton/scalars.h.

#include <optional>

#include "triton/ir.h"

namespace tegula::triton::ascend {

// The C++ type of an element in global memory, and of one in a variable.
const char* stored_type(Scalar type);
const char* held_type(Scalar type);

// Without its dialect, or a libdevice function's own.
std::string short_name(const Op& op);

// One of npu/triton/functions.h, or an instruction with one operand. Only the vector pipe has these.
struct Function {
  std::string_view name;
  int spares;
};
std::optional<Function> function_of(const Op& op);

// Of any other elementwise op. It throws for one that is not supported.
std::string elementwise(const Op& op, const std::vector<std::string>& operands);
std::string constant(const Op& op);
std::string rounded(const std::string& x, Scalar type);

}  // namespace tegula::triton::ascend
