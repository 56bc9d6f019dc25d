// A product that fits the cache needs no blocking, and is one `mma` on one thread. Batches of them share their tiles.

#include <algorithm>

#include "core/executor.h"
#include "gemm/epilogue.h"
#include "gemm/manifest.h"
#include "gemm/recipe.h"
#include "gemm/scheduler.h"
#include "simd/vector.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Instance;
using gemm::Problem;

bool is_tile(const MatrixView& matrix) {
  return matrix.dtype == DType::f32 && matrix.col_stride == 1 && matrix.cols % simd::kLanes == 0;
}

Tile as_tile(const MatrixView& matrix) {
  return {static_cast<float*>(matrix.data), matrix.rows, matrix.cols, matrix.row_stride};
}

void multiply_items(const Problem& problem, Range some) {
  const bool reads_a = problem.a.dtype == DType::f32;
  const bool reads_b = is_tile(problem.b);
  const bool writes_c = is_tile(problem.c) && problem.bias.data == nullptr && problem.activation == Activation::none;
  Scratch scratch;
  const Tile a = Tile::uninitialised(scratch, reads_a ? 0 : problem.a.rows, problem.a.cols);
  const Tile b = Tile::zeros(scratch, reads_b ? 0 : problem.b.rows, problem.b.cols);
  const Tile c = Tile::uninitialised(scratch, writes_c ? 0 : problem.c.rows, problem.c.cols);
  const void* loaded = nullptr;
  for (Index index = some.begin; index < some.end; ++index) {
    const Problem item = problem.item(index);
    if (!reads_a) load_tile(a, item.a);
    if (!reads_b && item.b.data != loaded) load_tile(b, item.b);
    loaded = item.b.data;
    multiply_tiles(writes_c ? as_tile(item.c) : c, reads_a ? item.a : a, reads_b ? as_tile(item.b) : b, {}, nullptr);
    if (!writes_c) finish_block(item, c, 0, 0);
  }
}

const char* refusal(const Instance& instance, const Problem& problem) {
  if (problem.b_is_packed) return "b is packed";
  const auto& [m, n, k] = instance.block;
  return problem.c.rows <= m && problem.c.cols <= n && problem.a.cols <= k ? nullptr : "it is larger than a block";
}

bool suits(const Instance& /*instance*/, const Problem& problem) {
  const Index count = problem.count();
  const Index work = gemm::work_of(problem);
  // The blocked loops cost more to set up, but multiply pairs where the CPU can, and share one item among the threads.
  if (recipe_for(problem).a_run > 1) return 4 * work <= gemm::kProductsWorthAThread * count;
  return count >= thread_count() || work <= 2 * gemm::kProductsWorthAThread * count;
}

Index workspace(const Instance& /*instance*/, const Problem& problem) {
  const Index m = problem.c.rows;
  const Index n = round_up(problem.c.cols, Tile::kPadding);
  const Index k = round_up(problem.a.cols, Tile::kPadding);
  return (m * k + k * n + m * n) * Index{sizeof(float)} + 3 * kCacheLine + epilogue_workspace(m, n);
}

void run(const Instance& /*instance*/, const Problem& problem) {
  // Each item costs at least a few vectors, whatever its size.
  const Index work_each = (problem.c.rows + 4) * round_up(problem.c.cols, simd::kLanes) * (problem.a.cols + 4);
  parallel_ranges(problem.count(), gemm::kProductsWorthAThread / work_each,
                  [&](Range some) { multiply_items(problem, some); });
}

}  // namespace

extern constinit const gemm::Family small_matmul = {"small_matmul", gemm::Slicing::none, refusal,
                                                    suits,          workspace,           run};

}  // namespace tegula::TEGULA_ISA
