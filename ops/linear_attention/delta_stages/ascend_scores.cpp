#include "linear_attention/delta_stages/ascend.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "linear_attention/delta_stages/ascend_stage.h"

namespace tegula::npu {

struct Scores : Stage<ChunkScores> {
  using Stage::Stage;

  AICORE ChunkTask task(Index index) { return chunk_task(index, 1); }

  AICORE void prepare(Io& io, const ChunkTask& task, const Slot& slot) {
    provide_floats(io, keys_of(task.chunk), slot.keys);
  }

  AICORE void multiply(Cube& cube, const ChunkTask& task, const Slot& slot) const {
    const Matrix keys = as_floats(keys_of(task.chunk), slot.keys);
    cube.multiply(slot.products.corner(keys.rows, keys.rows), keys, keys.transposed());
  }

  AICORE void finish(Io& io, const ChunkTask& task, const Slot& slot) {
    const Tokens chunk = task.chunk;
    const Matrix scores = chunk.in(stage.scores);
    for (const Piece piece : own_pieces<Band>(chunk.count, chunk.count)) {
      io.load(b.x, slot.products[piece]);
      io.load_column(b.factors, chunk.part(piece.row, piece.rows).in(stage.beta));
      mul(b.x, b.x, per_row(b.factors));
      decay_and_mask(io, chunk, piece, stage.mask, false);
      io.store(scores[piece], b.x);
    }
    clear_own_rows(io, scores.col_range(chunk.count, scores.cols - chunk.count), b.x);
  }
};

AICORE inline void chunk_scores(const ChunkScores& stage) { run_pipeline<Scores>(stage); }

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(mixed, chunk_scores, ChunkScores);
