#include <algorithm>

#include "linear_attention/delta_stages/cpu_decayed_scores.h"
#include "linear_attention/delta_stages/tasks.h"

namespace tegula::TEGULA_ISA {

void chunk_output(const ChunkOutputParams& params) {
  constexpr Index kBlock = DecayedScores::kBlock;
  const HeadChunks tasks(params.chunking, params.out);
  tasks.expect_one_for_each_chunk(params.states);
  if (tasks.count() == 0) return;
  const Index longest = tasks.chunks().longest();
  const Index key_width = params.k.sizes[3];
  const Index value_width = params.out.sizes[3];
  Scratch shared;
  const Mask mask(shared, params.mask, longest, 0);

  tasks.in_parallel(2 * (key_width + value_width), [&](Range range) {
    Scratch scratch;
    GateSums gates(scratch, params.gate_sums, longest);
    Prefetcher ahead;
    DecayedScores scores(scratch, mask, gates, key_width);
    const Tile state = Tile::uninitialised(scratch, key_width, value_width);
    const Tile values = Tile::uninitialised(scratch, longest, value_width);
    const Tile readers = Tile::zeros(scratch, kBlock, key_width);
    const Tile out = Tile::uninitialised(scratch, kBlock, value_width);
    for (Index task = range.begin; task < range.end; ++task) {
      const HeadChunk chunk = tasks[task];
      if (task + 1 < range.end) {
        const HeadChunk next = tasks[task + 1];
        tasks.queue(ahead, next, params.k, params.corrected, params.q, params.out, params.gate_sums);
        ahead.add(params.states.matrix_at(next.index, next.head));
      }
      gates.load(tasks.rows(params.gate_sums, chunk));
      tile::load(state, params.states.matrix_at(chunk.index, chunk.head));
      tile::load(values, tasks.rows(params.corrected, chunk));
      scores.start(tasks.rows(params.k, chunk));
      for (Index first = 0; first < chunk.size(); first += kBlock) {
        const Range rows{first, std::min(chunk.size(), first + kBlock)};
        const Tile queries = readers.corner(rows.size(), key_width);
        tile::load(queries, tasks.rows(params.q, chunk).row_range(rows));
        const Tile block = scores.next(queries);
        gates.decay_from_start(queries, first);
        tile::mma(out, queries, state, {}, &ahead);
        tile::mma(out, block, values, tile::Update::add, &ahead);
        tile::store(tasks.rows(params.out, chunk).row_range(rows), out);
      }
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(chunk_output);
