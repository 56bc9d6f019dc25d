#include <algorithm>

#include "core/executor.h"
#include "linear_attention/delta_stages/cpu_gates.h"
#include "linear_attention/delta_stages/tasks.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

// Carries some columns of one head's state through a sequence.
void walk(const ChunkStatesParams& params, const HeadChunks& tasks, Index sequence, Index head, Range cols) {
  constexpr Index kBlock = 24;
  const Index longest = std::min(tasks.chunks().longest(), tasks.chunks().sequences()[sequence].tokens.size());
  const Index key_width = params.k.sizes[3];
  Scratch scratch;
  Prefetcher ahead;
  GateSums gates(scratch, params.gate_sums, longest);
  const Tile state = Tile::zeros(scratch, key_width, cols.size());
  const Tile state_decay = Tile::uninitialised(scratch, 1, key_width);
  const Tile keys = Tile::uninitialised(scratch, longest, key_width);
  const Tile corrected = Tile::uninitialised(scratch, longest, cols.size());
  const Tile w = Tile::uninitialised(scratch, kBlock, key_width);
  const Tile u = Tile::uninitialised(scratch, kBlock, cols.size());

  if (params.initial_state) tile::load(state, params.initial_state.matrix_at(sequence, head).col_range(cols));
  const Range chunks = tasks.chunks().of_sequence(sequence);
  for (Index index = chunks.begin; index < chunks.end; ++index) {
    const HeadChunk chunk = tasks.at(index, head);
    if (index + 1 < chunks.end) {
      tasks.queue(ahead, tasks.at(index + 1, head), params.w, params.u, params.corrected, params.k, params.gate_sums);
      ahead.add(params.states.matrix_at(index + 1, head));
    }
    tile::store(params.states.matrix_at(index, head).col_range(cols), state);
    for (Index first = 0; first < chunk.size(); first += kBlock) {
      const Range rows{first, std::min(chunk.size(), first + kBlock)};
      const Tile block = corrected.row_range(rows);
      tile::load(w, tasks.rows(params.w, chunk).row_range(rows));
      tile::load(u, tasks.rows(params.u, chunk).row_range(rows).col_range(cols));
      tile::mma(block, w.corner(rows.size(), key_width), state, {}, &ahead);
      for (Index row = 0; row < rows.size(); ++row) {
        map_row(block[row], block.cols, [](simd::F32 a, simd::F32 b) { return a - b; }, u[row], block[row]);
      }
      tile::store(tasks.rows(params.corrected, chunk).row_range(rows).col_range(cols), block);
    }
    if (index + 1 == chunks.end && !params.final_state) return;

    const Tile decayed = keys.corner(chunk.size(), key_width);
    gates.load(tasks.rows(params.gate_sums, chunk));
    tile::load(decayed, tasks.rows(params.k, chunk));
    gates.decay_to_end(decayed);
    gates.whole_decay(state_decay);
    tile::mma(state, decayed.transposed(), corrected, tile::Update(state_decay.data), &ahead);
  }
  if (params.final_state) tile::store(params.final_state.matrix_at(sequence, head).col_range(cols), state);
}

}  // namespace

// Chunks depend on each other, but a state's columns do not. They are shared out when the heads are too few.
void chunk_states(const ChunkStatesParams& params) {
  constexpr Index kNarrowestSlice = 32;
  const HeadChunks tasks(params.chunking, params.u);
  tasks.expect_one_for_each_chunk(params.states);
  const Index heads = params.u.sizes[1];
  const Index width = params.u.sizes[3];
  if (width == 0 || (tasks.count() == 0 && !params.final_state)) return;
  const Index states = tasks.chunks().sequences().count() * heads;
  if (states == 0) return;
  const Index slices = std::clamp<Index>(thread_count() / states, 1, ceil_div(width, kNarrowestSlice));
  parallel_for(states * slices, [&](Index task) {
    const Index state = task / slices;
    walk(params, tasks, state / heads, state % heads, share(width, slices, task % slices, kNarrowestSlice));
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(chunk_states);
