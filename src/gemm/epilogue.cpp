#include "gemm/epilogue.h"

#include "core/executor.h"
#include "simd/math.h"
#include "tile/routines.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

// sums = operation(sums, operand), element by element.
template <class Operation>
void combine(const Tile sums, const MatrixView& operand, Operation operation) {
  Scratch scratch;
  if (operand.col_stride == 0) {
    const Tile column = Tile::uninitialised(scratch, 1, sums.rows);
    load_tile(column, operand.col_range({0, 1}).transposed());
    for (Index row = 0; row < sums.rows; ++row) {
      const F32 value = simd::broadcast(column.data[row]);
      map_row(sums[row], sums.cols, [&](F32 sum) { return operation(sum, value); }, sums[row]);
    }
    return;
  }
  const Tile values = Tile::zeros(scratch, 1, sums.cols);
  for (Index row = 0; row < sums.rows; ++row) {
    if (row == 0 || operand.row_stride != 0) load_tile(values, operand.row_range({row, row + 1}));
    map_row(sums[row], sums.cols, operation, sums[row], values.data);
  }
}

}  // namespace

void finish_block(const gemm::Problem& problem, const Tile& sums, Index row, Index col) {
  const auto part_of = [&](const MatrixView& matrix) { return matrix.block(row, col, sums.rows, sums.cols); };
  for (const MatrixView& scale : problem.scales) {
    if (scale.data != nullptr) combine(sums, part_of(scale), [](F32 sum, F32 factor) { return sum * factor; });
  }
  if (problem.bias.data != nullptr) combine(sums, part_of(problem.bias), [](F32 sum, F32 term) { return sum + term; });
  if (const Activation activation = problem.activation; activation != Activation::none) {
    for (Index line = 0; line < sums.rows; ++line) {
      map_row(sums[line], sums.cols, [activation](F32 sum) { return simd::activate(activation, sum); }, sums[line]);
    }
  }
  store_tile(part_of(problem.c), sums);
}

void finish_parts(const gemm::Problem& problem, const Tile& parts) {
  const Index rows = problem.c.rows;
  const Index cols = problem.c.cols;
  parallel_ranges(rows, kElementsWorthATask / (parts.rows / rows * cols), [&](Range range) {
    for (Index row = range.begin; row < range.end; ++row) {
      for (Index other = row + rows; other < parts.rows; other += rows) {
        map_row(parts[row], cols, [](F32 x, F32 y) { return x + y; }, parts[row], parts[other]);
      }
    }
    finish_block(problem, parts.row_range(range).corner(range.size(), cols), range.begin, 0);
  });
}

}  // namespace tegula::TEGULA_ISA
