#pragma once

// Arithmetic along the rows of a tile, inlined into the kernels that use it. A row may be read and written up to the
// next multiple of the vector length.

#include "core/tensor_view.h"
#include "simd/vector.h"

namespace tegula::TEGULA_ISA {

// out[i] = function(inputs[i]...), a vector at a time. `out` may be one of the inputs.
template <class Function, class... Inputs>
TEGULA_INLINE void map_row(float* out, Index length, Function function, const Inputs*... inputs) {
  for (Index col = 0; col < length; col += simd::kLanes) simd::store(out + col, function(simd::load(inputs + col)...));
}

TEGULA_INLINE void scale_row(float* out, Index length, const float* row, float factor) {
  map_row(out, length, [factor](simd::F32 x) { return x * factor; }, row);
}

// The length of a row without the zeros at its end.
TEGULA_INLINE Index nonzero_length(const float* row, Index length) {
  using simd::kLanes;
  while (length >= kLanes && simd::sum(simd::abs(simd::load(row + length - kLanes))) == 0) length -= kLanes;
  while (length > 0 && row[length - 1] == 0) --length;
  return length;
}

// Asks the memory system for a row that will be loaded or stored soon, unless its elements are scattered.
TEGULA_INLINE void prefetch_row(const MatrixView& matrix, Index row) {
  if (matrix.col_stride != 1 && matrix.cols > 1) return;
  const void* first = matrix.at(row, 0);
  const Index bytes = matrix.cols * size_of(matrix.dtype);
  for (Index offset = 0; offset < bytes; offset += kCacheLine) simd::prefetch(first, offset);
}

// The padding of both rows must be zero.
TEGULA_INLINE float dot_rows(const float* a, const float* b, Index length) {
  using simd::kLanes;
  // Independent sums hide the latency of an addition, and keep the rounding error of long rows down.
  constexpr Index kSums = 4;
  std::array<simd::F32, kSums> sums{};
  Index col = 0;
  for (; col + kSums * kLanes <= length; col += kSums * kLanes) {
    TEGULA_UNROLL for (Index sum = 0; sum < kSums; ++sum) {
      sums[sum] = simd::fma(simd::load(a + col + sum * kLanes), simd::load(b + col + sum * kLanes), sums[sum]);
    }
  }
  for (; col < length; col += kLanes) sums[0] = simd::fma(simd::load(a + col), simd::load(b + col), sums[0]);
  return simd::sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

}  // namespace tegula::TEGULA_ISA
