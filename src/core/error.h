#pragma once

#include <string_view>

#include "core/api.h"

namespace tegula {

// Throws std::invalid_argument, which Python sees as ValueError: "tegula.OP: ARGUMENT must be REQUIREMENT, got GOT".
[[noreturn]] TEGULA_API void refuse(std::string_view op, std::string_view argument, std::string_view requirement,
                                    std::string_view got);

}  // namespace tegula
