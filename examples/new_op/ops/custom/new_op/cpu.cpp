#include "custom/new_op/kernel.h"
#include "simd/vector.h"
#include "tile/elementwise.h"

namespace tegula::TEGULA_ISA {

// map_elements shares out the rows, and converts each type to fp32 and back.
void new_op_kernel(const NewOpParams& params) {
  map_elements(params.out, [beta = params.beta](simd::F32 x) { return x / (1.0f + beta * simd::abs(x)); }, params.x);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(new_op_kernel);
