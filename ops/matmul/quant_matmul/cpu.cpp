#include <algorithm>

#include "core/executor.h"
#include "gemm/gemm.h"
#include "matmul/quant_matmul/kernel.h"
#include "tile/quantise_row.h"

namespace tegula::TEGULA_ISA {
namespace {

MatrixView repeated(const TensorView& vector, Index rows) {
  MatrixView matrix = vector.matrix();
  matrix.rows = rows;
  return matrix;
}

}  // namespace

void quant_matmul(const QuantMatmulParams& params) {
  gemm::Problem problem{params.a.matrix(), params.b.matrix(), params.out.matrix()};
  problem.scales = {repeated(params.b_scale, problem.c.rows), repeated(params.a_scale, problem.c.cols).transposed()};
  if (params.bias) problem.bias = repeated(params.bias, problem.c.rows);
  gemm::run(problem);
}

void dynamic_quant(const DynamicQuantParams& params) {
  const Index length = params.x.row_length();
  parallel_ranges(params.x.row_count(), kElementsWorthATask / std::max<Index>(length, 1), [&](Range rows) {
    auto* scale = static_cast<float*>(params.scales.data) + rows.begin;
    auto* codes = static_cast<std::int8_t*>(params.codes.data) + rows.begin * length;
    const auto quantise = [&](const MatrixView& x) {
      for (Index row = 0; row < x.rows; ++row, ++scale, codes += length) {
        *scale = quantise_row(codes, {x, row}, {x, std::min(row + 1, x.rows - 1)}, length);
      }
    };
    for_each_row_run(rows, quantise, params.x);
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(quant_matmul);
TEGULA_CPU_KERNEL(dynamic_quant);
