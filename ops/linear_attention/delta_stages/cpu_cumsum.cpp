#include <algorithm>

#include "core/executor.h"
#include "linear_attention/delta_stages/tasks.h"
#include "simd/vector.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {
namespace {

// A block stays in the first-level cache from its load to its store.
constexpr Index kBlockElements = 2048;

void sum_down(const MatrixView& sums, const MatrixView& gates) {
  Scratch scratch;
  const Index height = std::min(gates.rows, kBlockElements / round_up(gates.cols, Tile::kPadding));
  const Tile block = Tile::zeros(scratch, height, gates.cols);
  const Tile total = Tile::zeros(scratch, 1, gates.cols);
  for (Index first = 0; first < gates.rows; first += height) {
    const Range rows{first, std::min(gates.rows, first + height)};
    tile::load(block, gates.row_range(rows));
    for (Index col = 0; col < gates.cols; col += simd::kLanes) {
      simd::F32 sum = simd::load(total.data + col);
      for (Index row = 0; row < rows.size(); ++row) simd::store(block[row] + col, sum += simd::load(block[row] + col));
      simd::store(total.data + col, sum);
    }
    tile::store(sums.row_range(rows), block);
  }
}

}  // namespace

void chunk_cumsum(const ChunkCumsumParams& params) {
  const HeadChunks tasks(params.chunking, params.gates);
  const Index width = params.gates.sizes[3];
  const Index pieces = ceil_div(width, kBlockElements);
  if (tasks.count() * pieces == 0) return;
  const Index grain = kElementsWorthATask * pieces / (tasks.chunks().longest() * width);
  parallel_ranges(tasks.count() * pieces, grain, [&](Range range) {
    for (Index task = range.begin; task < range.end; ++task) {
      const HeadChunk chunk = tasks[task / pieces];
      const Range cols = share(width, pieces, task % pieces, Tile::kPadding);
      sum_down(tasks.rows(params.gate_sums, chunk).col_range(cols), tasks.rows(params.gates, chunk).col_range(cols));
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(chunk_cumsum);
