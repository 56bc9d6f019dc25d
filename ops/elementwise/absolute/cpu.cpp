#include <algorithm>
#include <cstdint>

#include "elementwise/absolute/kernel.h"
#include "tile/elementwise.h"

namespace tegula::TEGULA_ISA {
namespace {

// Whether each row is made of 32-bit words that hold two half-precision elements.
bool has_pairs(const TensorView& tensor) {
  const int last = tensor.rank - 1;
  return size_of(tensor.dtype) == 2 && tensor.strides[last] == 1 &&
         std::all_of(tensor.strides.begin(), tensor.strides.begin() + last, [](Index step) { return step % 2 == 0; });
}

// An odd row's last element is left out.
TensorView as_pairs(TensorView tensor) {
  tensor.dtype = DType::f32;
  tensor.sizes[tensor.rank - 1] /= 2;
  for (int dim = 0; dim < tensor.rank - 1; ++dim) tensor.strides[dim] /= 2;
  return tensor;
}

TensorView last_column(const TensorView& tensor) {
  const int last = tensor.rank - 1;
  return tensor.select(last, tensor.sizes[last] - 1).unsqueezed(last);
}

void clear_signs(const TensorView& out, const TensorView& x, std::uint32_t signs) {
  const auto clear = [signs](simd::F32 word) {
    return simd::bits_as<simd::F32>(simd::bits_as<simd::U32>(word) & ~signs);
  };
  map_elements(out, clear, x);
}

}  // namespace

// Pairs need no conversion, which would take longer than moving them.
void absolute(const AbsoluteParams& params) {
  constexpr std::uint32_t kSign = 0x80000000;
  if (!has_pairs(params.x) || !has_pairs(params.out)) return clear_signs(params.out, params.x, kSign);
  clear_signs(as_pairs(params.out), as_pairs(params.x), kSign | kSign >> 16);
  if (params.x.row_length() % 2 != 0) clear_signs(last_column(params.out), last_column(params.x), kSign);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(absolute);
