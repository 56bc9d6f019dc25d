#include <algorithm>

#include "core/executor.h"
#include "linear_attention/delta_stages/kernel.h"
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
  const Chunks chunks = params.chunking.cut(params.gates);
  const Index heads = params.gates.sizes[1];
  const Index width = params.gates.sizes[3];
  const Index pieces = ceil_div(width, kBlockElements);
  const Index tasks = chunks.count() * heads * pieces;
  if (tasks == 0) return;
  parallel_ranges(tasks, kElementsWorthATask * pieces / (chunks.longest() * width), [&](Range range) {
    for (Index task = range.begin; task < range.end; ++task) {
      const Span chunk = chunks[task / pieces / heads];
      const Range cols = share(width, pieces, task % pieces, Tile::kPadding);
      const auto part = [&](const TensorView& tensor) {
        return tensor.matrix_at(chunk.batch, task / pieces % heads).row_range(chunk.tokens).col_range(cols);
      };
      sum_down(part(params.gate_sums), part(params.gates));
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(chunk_cumsum);
