#pragma once

// What operators call for matrix products.

#include "core/api.h"
#include "gemm/manifest.h"

namespace tegula::gemm {

// The instance that tuning has found for the problem, or else the untuned choice.
TEGULA_API const Instance& choose(const Problem& problem);
TEGULA_API void run(const Problem& problem);

// c [1, N] = the sum of the rows of b [M, N].
TEGULA_API void sum_rows(const MatrixView& c, const MatrixView& b);

// A packed b is ceil(N / width) panels, one after another, in b's own type. A panel holds `width` columns as rows of
// that length, one for each k, with zeros past N. In bf16 each such row covers two values of k, side by side in each
// column, and an odd K is padded with zeros. The width depends on the instruction set alone.
TEGULA_API Index panel_width();
constexpr Index panel_depth(DType dtype, Index k) { return dtype == DType::bf16 ? round_up(k, 2) : k; }

// Fills `panels` from b [K, N], bit for bit.
TEGULA_API void pack(void* panels, const MatrixView& b);

}  // namespace tegula::gemm
