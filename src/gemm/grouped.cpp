// Groups are dealt to the threads in blocks like any product. Those with few rows, as an expert gets while a model
// decodes, stream their b instead.

#include <algorithm>

#include "gemm/block.h"
#include "gemm/few_rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Family;
using gemm::Instance;
using gemm::Problem;

void run_groups(const Instance& instance, const Problem& problem) {
  gemm::for_each_block(problem, tiling_of(instance, problem), [&](const Problem& item, Range rows, Range cols) {
    if (!item.b_is_packed) {
      const Problem block = oriented(instance, item.row_range(rows).col_range(cols));
      if (suits_dots(block)) return multiply_by_dots(block);
      if (suits_axpy(block)) return multiply_by_axpy(block);
    }
    compute_block(instance, item, {}, rows, cols, {0, item.a.cols});
  });
}

Index workspace(const Instance& instance, const Problem& problem) {
  return std::max(block_workspace(instance, problem), few_rows_workspace(problem));
}

constexpr Family family(const char* name, const char* numbered_name, gemm::Slicing slicing) {
  return {name,      slicing,    orientation_refusal, suits_orientation,
          workspace, run_groups, block_for_the_cache, numbered_name};
}

}  // namespace

extern constinit const Family grouped_matmul_slice_m =
    family("grouped_matmul_slice_m", "02_grouped_matmul_slice_m", gemm::Slicing::m);
extern constinit const Family grouped_matmul = family("grouped_matmul", "08_grouped_matmul", gemm::Slicing::k);

}  // namespace tegula::TEGULA_ISA
