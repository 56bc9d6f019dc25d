#pragma once

// The Advanced SIMD of every aarch64 CPU. Include simd/vector.h.

#include <arm_neon.h>

#include "simd/types.h"

namespace tegula::TEGULA_ISA::simd {

inline constexpr int kRegisters = 32;

TEGULA_INLINE F32 broadcast(float value) { return vdupq_n_f32(value); }
TEGULA_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
TEGULA_INLINE F32 sqrt(F32 x) { return vsqrtq_f32(x); }
TEGULA_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }
TEGULA_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }

TEGULA_INLINE U32 widen(U16 x) { return vmovl_u16(x); }
TEGULA_INLINE U16 narrow(U32 x) { return vmovn_u32(x); }

TEGULA_INLINE F32 from_f16(U16 half) { return vcvt_f32_f16(vreinterpret_f16_u16(half)); }
TEGULA_INLINE U16 to_f16(F32 x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

}  // namespace tegula::TEGULA_ISA::simd
