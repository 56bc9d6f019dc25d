#pragma once

#include <cstdint>

#include "core/index.h"

namespace tegula {

// The half types are storage only: their bits travel as std::uint16_t, and all arithmetic is fp32.
// An element of i4 is a byte of a quantised weight's panels, which holds two codes.
enum class DType : std::uint8_t { f32, bf16, f16, i32, i64, i8, i4 };

constexpr Index size_of(DType dtype) {
  switch (dtype) {
    case DType::i8:
    case DType::i4: return 1;
    case DType::bf16:
    case DType::f16: return 2;
    case DType::i64: return 8;
    default: return 4;
  }
}

constexpr bool is_float(DType dtype) { return dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16; }

}  // namespace tegula
