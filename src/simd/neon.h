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

TEGULA_INLINE I32 load_i8(const void* source) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<std::uint32_t>(source)))));
}
TEGULA_INLINE U32 load_i8_pairs(const void* source) { return bits_as<U32>(vmovl_s8(load<int8x8_t>(source))); }

TEGULA_INLINE void store_i8(void* destination, I32 x) {
  const int16x4_t halves = vmovn_s32(x);
  store(destination, vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0));
}

TEGULA_INLINE U32 dot_i16_pairs(U32 a, U32 b, U32 c) {
  const auto x = bits_as<int16x8_t>(a);
  const auto y = bits_as<int16x8_t>(b);
  return c + bits_as<U32>(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

}  // namespace tegula::TEGULA_ISA::simd
