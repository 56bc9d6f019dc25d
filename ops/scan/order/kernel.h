#pragma once

// Scans and order statistics along the middle dimension. NaN counts as larger than any number.

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

struct LineParams {
  TensorView x;        // [outer, n, inner]
  TensorView values;   // the same for a scan, and [outer, 1, inner] for a statistic; contiguous
  TensorView indices;  // int64, like the values
  Index rank = 0;      // how many values sort before the one that is wanted
};

// These two fill their vectors across lines, so they need a wide inner dimension. The maximum's index is that of the
// last of equal values, and the product has none.
TEGULA_API extern const Kernel<LineParams> running_max;
TEGULA_API extern const Kernel<LineParams> running_product;
// It has no indices.
TEGULA_API extern const Kernel<LineParams> running_log_sum_exp;
// The index is the one that a stable sort gives.
TEGULA_API extern const Kernel<LineParams> select_by_rank;
// The smallest of the most frequent values, and its last index.
TEGULA_API extern const Kernel<LineParams> most_frequent;

}  // namespace tegula
