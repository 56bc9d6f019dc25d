#include "gemm/npu.h"

#include <vector>

#include "matmul/matmul/kernel.h"

namespace tegula::npu {

// A launch takes two axes of the batch, so any before those are looped over here.
static void multiply_batches(Queue& queue, MatmulParams params) {
  if (params.batches.size() > 2) {
    const gemm::BatchAxis axis = params.batches.front();
    const auto next = [](MatrixView& matrix, Index stride) {
      matrix.data = static_cast<std::byte*>(matrix.data) + stride * size_of(matrix.dtype);
    };
    params.batches = params.batches.subspan(1);
    for (Index item = 0; item < axis.size; ++item) {
      multiply_batches(queue, params);
      next(params.a, axis.a_stride), next(params.b, axis.b_stride), next(params.out, axis.c_stride);
    }
    return;
  }
  const auto batch = [&](const char* name, const MatrixView& matrix, Index gemm::BatchAxis::* stride, Layouts layouts) {
    TensorView view{matrix.data, matrix.dtype, 2, {matrix.rows, matrix.cols}, {matrix.row_stride, matrix.col_stride}};
    for (int dim = 0; const gemm::BatchAxis& axis : params.batches) {
      view = view.unsqueezed(dim);
      view.sizes[dim] = axis.size, view.strides[dim++] = axis.*stride;
    }
    return queue.matrices(name, view, layouts);
  };
  multiply(queue, {batch("a", params.a, &gemm::BatchAxis::a_stride, Layouts::rows_or_columns),
                   batch("b", params.b, &gemm::BatchAxis::b_stride, Layouts::rows_or_columns),
                   batch("the result", params.out, &gemm::BatchAxis::c_stride, Layouts::rows)});
}

static void matmul(MatmulParams params, Queue& queue) {
  std::vector<gemm::BatchAxis> merged;
  for (const gemm::BatchAxis& axis : params.batches) {
    if (axis.size == 1) continue;
    gemm::BatchAxis* last = merged.empty() ? nullptr : &merged.back();
    if (last != nullptr && last->a_stride == axis.size * axis.a_stride && last->b_stride == axis.size * axis.b_stride &&
        last->c_stride == axis.size * axis.c_stride) {
      *last = {last->size * axis.size, axis.a_stride, axis.b_stride, axis.c_stride};
    } else {
      merged.push_back(axis);
    }
  }
  params.batches = merged;
  multiply_batches(queue, params);
}

}  // namespace tegula::npu

TEGULA_ASCEND_LAUNCHER(matmul, MatmulParams);
