#include "gemm/gemm.h"
#include "matmul/linear/kernel.h"

namespace tegula::TEGULA_ISA {

void linear(const LinearParams& params) {
  gemm::Problem problem{params.x.matrix(), {}, params.out.matrix()};
  problem.activation = params.activation;
  problem.b_is_packed = params.weight.rank == 3;
  problem.b = problem.b_is_packed ? MatrixView{params.weight.data, params.weight.dtype, problem.a.cols, problem.c.cols}
                                  : params.weight.matrix().transposed();
  if (params.bias) {
    problem.bias = params.bias.matrix();
    problem.bias.rows = problem.c.rows;
  }
  gemm::run(problem);
}

void linear_backward(const LinearBackwardParams& params) {
  const MatrixView d_out = params.d_out.matrix();
  if (params.d_x) {
    gemm::Problem problem{d_out, {}, params.d_x.matrix()};
    problem.b_is_packed = problem.packed_transposed = params.weight.rank == 3;
    problem.b = problem.b_is_packed ? MatrixView{params.weight.data, params.weight.dtype, d_out.cols, problem.c.cols}
                                    : params.weight.matrix();
    gemm::run(problem);
  }
  if (params.d_weight) {
    const gemm::Problem problem{d_out.transposed(), params.x.matrix(), params.d_weight.matrix()};
    gemm::run(problem.c.col_stride == 1 ? problem : problem.transposed());
  }
  if (params.d_bias) gemm::sum_rows(params.d_bias.matrix(), d_out);
}

void pack_weight(const PackWeightParams& params) {
  for (Index expert = 0; expert < params.weight.sizes[0]; ++expert) {
    gemm::pack(params.panels.select(0, expert).data, params.weight.select(0, expert).matrix().transposed());
  }
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(linear);
TEGULA_CPU_KERNEL(linear_backward);
TEGULA_CPU_KERNEL(pack_weight);
