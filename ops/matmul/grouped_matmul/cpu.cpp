#include <vector>

#include "gemm/gemm.h"
#include "matmul/grouped_matmul/checks.h"

namespace tegula::TEGULA_ISA {
namespace {

MatrixView first_matrix(const TensorView& view) { return (view.rank == 3 ? view.select(0, 0) : view).matrix(); }

}  // namespace

void grouped_matmul(const GroupedMatmulParams& params) {
  const auto& [a, b, offs, out] = params;
  const bool cuts_rows = b.rank == 3;
  const std::vector<Index> ends = checked_ends(offs, a.sizes[cuts_rows ? 0 : 1]);
  const gemm::BatchAxis groups{offs.sizes[0], 0, cuts_rows ? b.strides[0] : 0, cuts_rows ? 0 : out.strides[0]};
  const gemm::Problem whole{a.matrix(), first_matrix(b), first_matrix(out)};

  gemm::Problem sliced = whole;
  sliced.batches = {&groups, 1};
  sliced.slicing = cuts_rows ? gemm::Slicing::m : gemm::Slicing::k;
  sliced.ends = ends;
  gemm::run(sliced);
  // Rows that no group has are sums of nothing.
  if (cuts_rows) gemm::run(whole.row_range({ends.empty() ? 0 : ends.back(), a.sizes[0]}).depth_range({0, 0}));
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(grouped_matmul);
