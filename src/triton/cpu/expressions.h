#pragma once

// Elementwise ops as C++ expressions over runtime/lanes.h and runtime/floats.h.

#include "triton/ir.h"

namespace tegula::triton::cpu {

// The C++ type of an element in a tile, and of `width` of them in registers.
const char* stored_type(Scalar type);
std::string lanes_type(Scalar type, int width);
std::string type_literal(Scalar type);

// The operands all have the same width, and so has the result.
std::string elementwise(const Op& op, const std::vector<std::string>& operands);
// One element of an arith.constant or ub.poison.
std::string constant(const Op& op);
std::string convert_float(const std::string& x, Scalar from, Scalar to);

}  // namespace tegula::triton::cpu
