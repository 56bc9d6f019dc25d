#pragma once

#include "simd/vector.h"

namespace tegula::TEGULA_ISA::simd {

// Whether a comparison holds in some lane.
TEGULA_INLINE bool any(I32 mask) {
#ifdef __aarch64__
  return vmaxvq_u32(bits_as<uint32x4_t>(mask)) != 0;
#elif TEGULA_VECTOR_BYTES == 64
  return _mm512_test_epi32_mask(bits_as<__m512i>(mask), bits_as<__m512i>(mask)) != 0;
#elif TEGULA_VECTOR_BYTES == 32
  return _mm256_movemask_ps(bits_as<F32>(mask)) != 0;
#else
  return _mm_movemask_ps(bits_as<F32>(mask)) != 0;
#endif
}

}  // namespace tegula::TEGULA_ISA::simd
