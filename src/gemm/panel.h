#pragma once

// Packing: from any strides to the panels that micro-kernels read. gemm.h describes the layout.

#include "core/tensor_view.h"
#include "tile/micro_kernel.h"

namespace tegula::TEGULA_ISA {

inline constexpr Index kPanelWidth = Index{kMostVectors} * simd::kLanes;
// Rows are finished in groups that are whole micro-tiles, whole vectors and, transposed, whole cache lines.
inline constexpr Index kRowGroup = 96;
// With a side of at most this length, a product waits for its one large matrix.
inline constexpr Index kThin = 64;

// Each of these fills a panel of 32-bit words, whose stride is its width, from b [depth, at most that width]. Columns
// beyond b's become zero.

// One fp32 value to a word.
void pack_as_f32(const Tile& panel, const MatrixView& b);
// Two bf16 values to a word.
void pack_pairs(const Tile& panel, const MatrixView& b);

// Converts `depth` values of k from a packed half-precision panel to an fp32 one.
void widen_panel(const Tile& panel, const void* packed, DType dtype, Index depth);

// Part of one packed panel as a plain matrix [width, depth.size()], the transpose of what was packed. The depth starts
// at an even place. Pairs of bf16 are sorted into `spare`, which has kPanelWidth rows.
MatrixView transposed_panel(const Tile& spare, const void* packed, DType dtype, Index width, Range depth);

// Copies a bf16 `a` of any strides into rows of pairs. An odd last column gets a zero for its partner.
void load_pairs(const Tile& words, const MatrixView& a);

// Whether a bf16 matrix can be read as words that each hold two neighbours in a row.
inline bool has_pairs(const MatrixView& matrix) {
  return matrix.dtype == DType::bf16 && matrix.col_stride == 1 && (matrix.row_stride % 2 == 0 || matrix.rows == 1);
}

// Those words, leaving out an odd last column.
inline MatrixView as_pairs(const MatrixView& matrix) {
  return {matrix.data, DType::f32, matrix.rows, matrix.cols / 2, matrix.row_stride / 2, 1};
}

}  // namespace tegula::TEGULA_ISA
