#include "activation/swiglu/kernel.h"
#include "simd/math.h"
#include "tile/elementwise.h"

namespace tegula::TEGULA_ISA {

void swiglu(const SwigluParams& params) {
  map_elements(params.out, [](simd::F32 gate, simd::F32 up) { return simd::silu(gate) * up; }, params.gate, params.up);
}

void swiglu_backward(const SwigluBackwardParams& params) {
  using simd::F32;
  if (params.d_up) swiglu({params.gate, params.d_out, params.d_up});
  if (!params.d_gate) return;
  const auto d_gate = [](F32 gate, F32 up, F32 d_out) { return simd::silu_slope(gate) * up * d_out; };
  map_elements(params.d_gate, d_gate, params.gate, params.up, params.d_out);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(swiglu);
TEGULA_CPU_KERNEL(swiglu_backward);
