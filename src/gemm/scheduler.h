#pragma once

// Shares a product, a batch or a set of groups among the threads. Tasks own disjoint blocks of c and never meet.

#include "core/function_ref.h"
#include "gemm/problem.h"

namespace tegula::gemm {

// Fewer multiply-adds than this take about as long as handing them to another thread.
inline constexpr Index kProductsWorthAThread = Index{1} << 18;

// Blocks start at multiples of the units, of which the limits are multiples too.
struct Tiling {
  Index most_rows;
  Index most_cols;
  Index row_unit;
  Index col_unit;
  bool is_transposed;  // The blocks are those of c', and each item comes transposed.
};

void for_each_block(const Problem& problem, const Tiling& tiling,
                    FunctionRef<void(const Problem& item, Range rows, Range cols)> compute);

// For methods that share one product among the threads themselves. Given enough items, each gets a thread instead.
void for_each_item(const Problem& problem, FunctionRef<void(const Problem& item)> compute);

// Multiply-adds in all items together. Thin products count for more, since they wait for memory.
Index work_of(const Problem& problem);

}  // namespace tegula::gemm
