#include "core/error.h"
#include "gemm/gemm.h"
#include "gemm/quantised.h"
#include "matmul/linear/kernel.h"

namespace tegula::TEGULA_ISA {
namespace {

// b is the weight's transpose, or in a backward pass the weight itself.
void set_b(gemm::Problem& problem, const TensorView& weight, Index group_size, bool is_backward) {
  problem.b_is_packed = weight.rank == 3 || !is_float(weight.dtype);
  problem.packed_transposed = problem.b_is_packed && is_backward;
  problem.group_size = group_size;
  if (problem.b_is_packed) {
    problem.b = {weight.data, weight.dtype, problem.a.cols, problem.c.cols};
  } else {
    problem.b = is_backward ? weight.matrix() : weight.matrix().transposed();
  }
}

}  // namespace

void linear(const LinearParams& params) {
  gemm::Problem problem{params.x.matrix(), {}, params.out.matrix()};
  problem.activation = params.activation;
  set_b(problem, params.weight, params.group_size, false);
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
    set_b(problem, params.weight, params.group_size, true);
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
    void* panels = params.panels.select(0, expert).data;
    const MatrixView b = params.weight.select(0, expert).matrix().transposed();
    if (is_float(params.panels.dtype)) {
      gemm::pack(panels, b);
    } else if (!gemm::quantise(panels, {params.panels.dtype, b.rows, params.group_size}, b)) {
      refuse("pack_weight", "weight", "finite to be quantised", "an infinity or a NaN");
    }
  }
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(linear);
TEGULA_CPU_KERNEL(linear_backward);
TEGULA_CPU_KERNEL(pack_weight);
