#include "gemm/deep_integers.h"

#include "gemm/epilogue.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Problem;

void compute_whole(const Problem& problem, FunctionRef<void(const Problem&)> multiply) {
  const Index depth = problem.a.cols;
  Scratch scratch;
  const Tile sums = Tile::zeros(scratch, problem.c.rows, problem.c.cols);
  const Index count = sums.rows * sums.stride;
  auto* totals = scratch.take<std::int64_t>(count);
  std::fill_n(totals, count, 0);
  for (Index k = 0; k < depth; k += kDeepestNarrowSum) {
    Problem part = problem.depth_range({k, std::min(depth, k + kDeepestNarrowSum)});
    part.c = sums;
    part.c.dtype = DType::i32;
    multiply(part);
    for (Index index = 0; index < count; ++index) totals[index] += simd::load<std::int32_t>(sums.data + index);
  }
  for (Index index = 0; index < count; ++index) sums.data[index] = static_cast<float>(totals[index]);
  finish_block(problem, sums, 0, 0);
}

}  // namespace

void compute_deep_block(const Problem& problem, Range rows, Range cols, FunctionRef<void(const Problem&)> multiply) {
  for (Index row = rows.begin; row < rows.end; row += kDeepBlockRows) {
    const Problem band = problem.row_range({row, std::min(rows.end, row + kDeepBlockRows)});
    for (Index col = cols.begin; col < cols.end; col += kDeepBlockCols) {
      compute_whole(band.col_range({col, std::min(cols.end, col + kDeepBlockCols)}), multiply);
    }
  }
}

}  // namespace tegula::TEGULA_ISA
