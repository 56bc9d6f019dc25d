// Untuned, which orientation and which block the blocked families take.

#include <algorithm>

#include "core/isa.h"
#include "gemm/block.h"
#include "gemm/panel.h"

namespace tegula::TEGULA_ISA {

using gemm::Instance;
using gemm::Problem;

// The packed block gets half of the cache; the sums and the rows of `a` pass through the rest.
gemm::Extent block_for_the_cache(const Instance& instance, const Problem& problem) {
  constexpr Index kRows = 576;
  const Problem own = oriented(instance, problem);
  const Recipe recipe = recipe_for(own);
  // A wide block spreads the packing of `a`. A few rows that need little of that gain more from a deep one.
  const Index cols = own.c.rows > 4 * kThin ? 256 : (own.a.col_stride == 1 ? 128 : 512);
  return {kRows, cols, l2_cache_bytes() / 2 * recipe.run / (cols * recipe.step_bytes)};
}

const char* orientation_refusal(const Instance& instance, const Problem& problem) {
  return instance.is_transposed && problem.b_is_packed ? "b is packed" : nullptr;
}

// Transposed, a weight that lies as [N, K] is streamed, and only the activations are packed.
bool suits_orientation(const Instance& instance, const Problem& problem) {
  constexpr Index kMostRowsTransposed = 160;
  if (!instance.is_transposed) return true;
  const Index rows =
      problem.slicing == gemm::Slicing::m ? problem.c.rows / std::max<Index>(problem.count(), 1) : problem.c.rows;
  // A transposed `a` that meets few columns would take as long to rearrange as to multiply.
  if (problem.a.row_stride == 1 && problem.c.cols <= kThin && rows > kMostRowsTransposed) return true;
  // With more rows, or less depth, transposing c costs more than packing b.
  const Index depth = problem.a.cols / (problem.slicing == gemm::Slicing::k ? std::max<Index>(problem.count(), 1) : 1);
  return problem.b.row_stride == 1 && rows <= std::min({kMostRowsTransposed, problem.c.cols, depth / 2});
}

}  // namespace tegula::TEGULA_ISA
