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

void pack_weight(const PackWeightParams& params) {
  for (Index expert = 0; expert < params.weight.sizes[0]; ++expert) {
    gemm::pack(params.panels.select(0, expert).data, params.weight.select(0, expert).matrix().transposed());
  }
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(linear);
TEGULA_CPU_KERNEL(pack_weight);
