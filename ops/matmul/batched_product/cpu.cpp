// A product that fits the cache is one `mma` on one thread. A larger one goes to GEMM.

#include <algorithm>

#include "core/executor.h"
#include "gemm/gemm.h"
#include "matmul/batched_product/kernel.h"
#include "tile/rows.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {
namespace {

constexpr Index kMostSide = 128;
constexpr Index kProductsWorthATask = Index{1} << 17;

MatrixView matrix_of(const TensorView& batch, Index index) { return batch.select(0, index).matrix(); }

void multiply_small(const BatchedProductParams& params, Range some) {
  Scratch scratch;
  const auto tile_for = [&](const TensorView& batch) { return Tile::zeros(scratch, batch.sizes[1], batch.sizes[2]); };
  const Tile a_tile = tile_for(params.a);
  const Tile b_tile = tile_for(params.b);
  const Tile out_tile = tile_for(params.out);
  const bool is_square = params.a.data == params.b.data && params.a.dtype == params.b.dtype &&
                         params.a.sizes == params.b.sizes && params.a.strides == params.b.strides;

  for (Index index = some.begin; index < some.end; ++index) {
    MatrixView a = matrix_of(params.a, index);
    const MatrixView out = matrix_of(params.out, index);
    tile::load(b_tile, matrix_of(params.b, index));
    if (is_square) {
      a = b_tile;
    } else if (a.dtype != DType::f32) {
      tile::load(a_tile, a);
      a = a_tile;
    }
    if (out.dtype == DType::f32 && out.col_stride == 1 && out.cols % simd::kLanes == 0) {
      tile::mma({static_cast<float*>(out.data), out.rows, out.cols, out.row_stride}, a, b_tile);
    } else {
      tile::mma(out_tile, a, b_tile);
      tile::store(out, out_tile);
    }
  }
}

void multiply_large(const BatchedProductParams& params, Range some) {
  for (Index index = some.begin; index < some.end; ++index) {
    gemm::run({matrix_of(params.a, index), matrix_of(params.b, index), matrix_of(params.out, index)});
  }
}

}  // namespace

void batched_product(const BatchedProductParams& params) {
  const Index count = params.out.sizes[0];
  const Index m = params.out.sizes[1];
  const Index n = params.out.sizes[2];
  const Index k = params.a.sizes[2];
  if (m == 0 || n == 0) return;
  const Index products = (m + 4) * round_up(n, simd::kLanes) * (k + 4);
  const bool idles_threads = count < thread_count() && products > 8 * kProductsWorthATask;
  const bool is_small = std::max({m, n, k}) <= kMostSide && !idles_threads;
  // Outside a task, GEMM shares each product among the threads.
  if (!is_small && count < Index{4} * thread_count()) return multiply_large(params, {0, count});
  parallel_ranges(count, kProductsWorthATask / products,
                  [&](Range some) { (is_small ? multiply_small : multiply_large)(params, some); });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(batched_product);
