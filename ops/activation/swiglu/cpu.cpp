#include "activation/swiglu/kernel.h"
#include "simd/math.h"
#include "tile/elementwise.h"

namespace tegula::TEGULA_ISA {

void swiglu(const SwigluParams& params) {
  map_elements(params.out, [](simd::F32 gate, simd::F32 up) { return simd::silu(gate) * up; }, params.gate, params.up);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(swiglu);
