#include "linear_attention/delta_stages/ascend.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "linear_attention/delta_stages/ascend_stage.h"

namespace tegula::npu {

struct Wy : Stage<ChunkWy> {
  using Stage::Stage;

  AICORE ChunkTask task(Index index) { return chunk_task(index, 1); }

  AICORE Matrix inverse_of(Tokens chunk) const { return chunk.in(stage.inverse).col_range(0, chunk.count); }

  AICORE void prepare(Io& io, const ChunkTask& task, const Slot& slot) {
    const Tokens chunk = task.chunk;
    provide_floats(io, inverse_of(chunk), slot.inverse);
    for (const Piece band : own_bands(chunk)) {
      const Tokens tokens = chunk.part(band.row, band.rows);
      io.load_column(b.factors, tokens.in(stage.beta));
      scale_rows(io, slot.values, chunk.in(stage.v), band);
      find_decays(io, b.down, tokens);
      mul(b.factors, b.factors, b.down);
      scale_rows(io, slot.keys, keys_of(chunk), band);
    }
  }

  AICORE void multiply(Cube& cube, const ChunkTask& task, const Slot& slot) const {
    const Tokens chunk = task.chunk;
    const Matrix inverse = as_floats(inverse_of(chunk), slot.inverse);
    cube.multiply(chunk.in(stage.w), inverse, slot.keys.row_range(0, chunk.count));
    cube.multiply(chunk.in(stage.u), inverse, slot.values.row_range(0, chunk.count));
  }
};

AICORE inline void chunk_wy(const ChunkWy& stage) { run_pipeline<Wy>(stage); }

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(mixed, chunk_wy, ChunkWy);
