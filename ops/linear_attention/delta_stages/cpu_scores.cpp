#include <algorithm>
#include <limits>

#include "linear_attention/delta_stages/cpu_decayed_scores.h"
#include "linear_attention/delta_stages/tasks.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {

void chunk_scores(const ChunkScoresParams& params) {
  constexpr Index kBlock = DecayedScores::kBlock;
  const HeadChunks tasks(params.chunking, params.scores);
  if (tasks.count() == 0) return;
  const Index longest = tasks.chunks().longest();
  const Index key_width = params.k.sizes[3];
  const Index length = params.chunking.length;
  Scratch shared;
  const Mask mask(shared, params.mask, longest, std::numeric_limits<float>::infinity());
  const Tile zeros{Tile::zeros(shared, 1, length).data, kBlock, length, 0};

  tasks.in_parallel(key_width + length, [&](Range range) {
    Scratch scratch;
    GateSums gates(scratch, params.gate_sums, longest);
    DecayedScores scores(scratch, mask, gates, key_width);
    const Tile readers = Tile::zeros(scratch, kBlock, key_width);
    const Tile beta = Tile::uninitialised(scratch, 1, longest);
    for (Index task = range.begin; task < range.end; ++task) {
      const HeadChunk chunk = tasks[task];
      const MatrixView keys = tasks.rows(params.k, chunk);
      const MatrixView out = tasks.rows(params.scores, chunk);
      gates.load(tasks.rows(params.gate_sums, chunk));
      tile::load(beta, tasks.rows(params.beta, chunk).transposed());
      scores.start(keys);
      for (Index first = 0; first < chunk.size(); first += kBlock) {
        const Range rows{first, std::min(chunk.size(), first + kBlock)};
        tile::load(readers, keys.row_range(rows));
        for (Index row = 0; row < rows.size(); ++row) {
          scale_row(readers[row], key_width, readers[row], beta.data[first + row]);
        }
        const Tile block = scores.next(readers.corner(rows.size(), key_width));
        tile::store(out.row_range(rows).col_range({0, block.cols}), block);
        tile::store(out.row_range(rows).col_range({block.cols, length}), zeros);
      }
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(chunk_scores);
