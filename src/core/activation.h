#pragma once

#include <cstdint>

namespace tegula {

// What an operator may apply to its result before rounding it.
enum class Activation : std::uint8_t { none, relu, silu, gelu, gelu_tanh };

}  // namespace tegula
