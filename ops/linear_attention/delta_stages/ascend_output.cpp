// Two rounds: one for the weights within the chunk, and one for the output.

#include "linear_attention/delta_stages/ascend.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "linear_attention/delta_stages/ascend_stage.h"

namespace tegula::npu {

struct Output : Stage<ChunkOutput> {
  using Stage::Stage;

  AICORE ChunkTask task(Index index) { return chunk_task(index, index / stage.heads() < stage.states.outer ? 2 : 0); }

  AICORE Matrix queries_of(Tokens chunk) const { return chunk.in(stage.q, stage.heads()); }
  AICORE Matrix state_of(const ChunkTask& task) const { return stage.states.at(task.number, task.chunk.head); }

  AICORE void prepare(Io& io, const ChunkTask& task, const Slot& slot) {
    const Tokens chunk = task.chunk;
    if (task.round == 0) {
      provide_floats(io, queries_of(chunk), slot.queries);
      return provide_floats(io, keys_of(chunk), slot.keys);
    }
    for (const Piece band : own_bands(chunk)) {
      find_decays(io, b.factors, chunk.part(band.row, band.rows));
      mul(b.factors, b.factors, stage.scale);
      scale_rows(io, slot.queries, queries_of(chunk), band);
    }
    provide_floats(io, state_of(task), slot.state);
    provide_floats(io, chunk.in(stage.corrected), slot.values);
  }

  AICORE void multiply(Cube& cube, const ChunkTask& task, const Slot& slot) const {
    const Tokens chunk = task.chunk;
    if (task.round == 0) {
      return cube.multiply(slot.products.corner(chunk.count, chunk.count), as_floats(queries_of(chunk), slot.queries),
                           as_floats(keys_of(chunk), slot.keys).transposed());
    }
    cube.multiply(chunk.in(stage.out), slot.queries, as_floats(state_of(task), slot.state),
                  slot.weights.col_range(0, chunk.count), as_floats(chunk.in(stage.corrected), slot.values));
  }

  AICORE void finish(Io& io, const ChunkTask& task, const Slot& slot) {
    if (task.round == 1) return;
    for (const Piece piece : own_pieces<Band>(task.chunk.count, task.chunk.count)) {
      io.load(b.x, slot.products[piece]);
      mul(b.x, b.x, stage.scale);
      decay_and_mask(io, task.chunk, piece, stage.mask, true);
      io.store(slot.weights[piece], b.x);
    }
  }
};

AICORE inline void chunk_output(const ChunkOutput& stage) { run_pipeline<Output>(stage); }

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(mixed, chunk_output, ChunkOutput);
