#pragma once

#include <cstdint>
#include <cstring>

#include "core/api.h"
#include "core/index.h"

// Everything in src/simd lives in the namespace of the instruction set being compiled, so the linker cannot merge one
// set's copy of an inline function with another's. Arithmetic, comparisons and ?: are the compiler's own operators.
namespace tegula::TEGULA_ISA::simd {

inline constexpr int kLanes = TEGULA_VECTOR_BYTES / 4;

using F32 = float __attribute__((vector_size(TEGULA_VECTOR_BYTES)));
using I32 = std::int32_t __attribute__((vector_size(TEGULA_VECTOR_BYTES)));
using U32 = std::uint32_t __attribute__((vector_size(TEGULA_VECTOR_BYTES)));
// One half-precision value for each lane of an F32.
using U16 = std::uint16_t __attribute__((vector_size(TEGULA_VECTOR_BYTES / 2)));

template <class To, class From>
TEGULA_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

// Memory needs no alignment, and may hold any type.
template <class Vector = F32>
TEGULA_INLINE Vector load(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
TEGULA_INLINE void store(void* destination, Vector vector) {
  std::memcpy(destination, &vector, sizeof vector);
}

}  // namespace tegula::TEGULA_ISA::simd
