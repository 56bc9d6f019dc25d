#include "elementwise/absolute/kernel.h"
#include "tile/elementwise.h"

namespace tegula::TEGULA_ISA {

void absolute(const AbsoluteParams& params) {
  map_elements(params.out, [](simd::F32 x) { return simd::abs(x); }, params.x);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(absolute);
