// Products that share an operand become one larger product where strides allow, so that it is read and packed once.

#include <utility>
#include <vector>

#include "gemm/gemm.h"
#include "matmul/matmul/kernel.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::BatchAxis;
using gemm::Problem;

// Whether the items along this axis share b, and their rows of a and of c follow one another.
bool continues_rows(const Problem& problem, const BatchAxis& axis) {
  const Index rows = problem.c.rows;
  return axis.b_stride == 0 &&
         (rows == 1 || (axis.a_stride == rows * problem.a.row_stride && axis.c_stride == rows * problem.c.row_stride));
}

void fold_into_rows(Problem& problem, std::vector<BatchAxis>& axes) {
  for (auto axis = axes.end(); axis != axes.begin();) {
    if (!continues_rows(problem, *--axis)) continue;
    if (problem.c.rows == 1) {
      problem.a.row_stride = axis->a_stride;
      problem.c.row_stride = axis->c_stride;
    }
    problem.a.rows = problem.c.rows *= axis->size;
    axis = axes.erase(axis);
  }
}

void transpose(Problem& problem, std::vector<BatchAxis>& axes) {
  problem = problem.transposed();
  for (BatchAxis& axis : axes) std::swap(axis.a_stride, axis.b_stride);
}

}  // namespace

void matmul(const MatmulParams& params) {
  std::vector<BatchAxis> axes(params.batches.begin(), params.batches.end());
  std::erase_if(axes, [](const BatchAxis& axis) { return axis.size == 1; });

  Problem problem{params.a, params.b, params.out};
  fold_into_rows(problem, axes);
  transpose(problem, axes);
  fold_into_rows(problem, axes);
  // Of the two forms, take the one that writes along rows.
  if (problem.c.row_stride == 1 || problem.c.col_stride != 1) transpose(problem, axes);
  problem.batches = axes;
  gemm::run(problem);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(matmul);
