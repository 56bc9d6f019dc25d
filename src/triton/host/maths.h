#pragma once

// The functions of libdevice and of MLIR's math dialect that have no vector code, in double precision.

#include <optional>
#include <string_view>

namespace tegula::triton {

using MathsFunction = double (*)(double, double, double, double);

const MathsFunction* all_maths();
std::optional<int> find_maths(std::string_view name);

}  // namespace tegula::triton
