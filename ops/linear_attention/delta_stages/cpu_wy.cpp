#include <algorithm>

#include "linear_attention/delta_stages/cpu_gates.h"
#include "linear_attention/delta_stages/tasks.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {

// A is nearly always a triangle, so each block of its rows leaves out the zeros at its right.
void chunk_wy(const ChunkWyParams& params) {
  constexpr Index kBlock = 12;
  const HeadChunks tasks(params.chunking, params.u);
  const Index longest = tasks.chunks().longest();
  const Index key_width = params.w.sizes[3];
  const Index value_width = params.u.sizes[3];

  tasks.in_parallel(2 * (key_width + value_width), [&](Range range) {
    Scratch scratch;
    Prefetcher ahead;
    GateSums gates(scratch, params.gate_sums, longest);
    const Tile keys = Tile::uninitialised(scratch, longest, key_width);
    const Tile values = Tile::uninitialised(scratch, longest, value_width);
    const Tile beta = Tile::uninitialised(scratch, 1, longest);
    const Tile weights = Tile::uninitialised(scratch, kBlock, longest);
    const Tile out = Tile::uninitialised(scratch, kBlock, std::max(key_width, value_width));
    for (Index task = range.begin; task < range.end; ++task) {
      const HeadChunk chunk = tasks[task];
      if (task + 1 < range.end)
        tasks.queue(ahead, tasks[task + 1], params.v, params.k, params.inverse, params.w, params.u, params.gate_sums);
      gates.load(tasks.rows(params.gate_sums, chunk));
      tile::load(beta, tasks.rows(params.beta, chunk).transposed());
      tile::load(values, tasks.rows(params.v, chunk));
      tile::load(keys, tasks.rows(params.k, chunk));
      gates.decay_from_start(keys.corner(chunk.size(), key_width), 0);
      for (Index first = 0; first < chunk.size(); first += kBlock) {
        const Range rows{first, std::min(chunk.size(), first + kBlock)};
        tile::load(weights, tasks.rows(params.inverse, chunk).row_range(rows).col_range({0, chunk.size()}));
        Index depth = 0;
        for (Index row = 0; row < rows.size(); ++row) {
          depth = std::max(depth, nonzero_length(weights[row], chunk.size()));
          map_row(weights[row], chunk.size(), [](simd::F32 a, simd::F32 b) { return a * b; }, weights[row], beta.data);
        }
        tile::mma(out, weights.corner(rows.size(), depth), keys, {}, &ahead);
        tile::store(tasks.rows(params.w, chunk).row_range(rows), out);
        tile::mma(out, weights.corner(rows.size(), depth), values, {}, &ahead);
        tile::store(tasks.rows(params.u, chunk).row_range(rows), out);
      }
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(chunk_wy);
