// Two rounds for each chunk: one corrects its values, and one adds them to the state.

#include "linear_attention/delta_stages/ascend.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "linear_attention/delta_stages/ascend_stage.h"

namespace tegula::npu {

struct States : Stage<ChunkStates> {
  using Stage::Stage;

  struct Task : Rounds {
    Tokens sequence;
    Index number = 0, first_chunk = 0;
    Index col = 0, cols = 0;  // of the strip

    AICORE bool corrects() const { return round % 2 == 0; }
    AICORE Matrix strip_of(const Matrix& matrix) const { return matrix.col_range(col, cols); }
  };

  AICORE Task task(Index index) {
    const Index number = index / stage.strips() / stage.heads();
    const Index col = index % stage.strips() * ChunkStates::kStrip;
    const Tokens sequence = walk.sequence(number, index / stage.strips() % stage.heads());
    return {{2 * pieces_in(sequence.count, stage.chunks.length)}, sequence, number, walk.first_chunk_of(number), col,
            least(ChunkStates::kStrip, stage.u.first.cols - col)};
  }

  AICORE Tokens chunk_of(const Task& task) const {
    return task.sequence.part(task.round / 2 * stage.chunks.length, stage.chunks.length);
  }
  AICORE Block<128, 32> turned() const { return {b.spare.address, b.x.cols, b.x.rows}; }

  // Sends x, a piece of the state after this many chunks, to all who need it.
  AICORE void publish(Io& io, const Task& task, const Slot& slot, Piece piece, Index chunks_done) {
    if (2 * chunks_done < task.rounds) {
      io.store(slot.state[piece], b.x);
      const Index chunk = task.first_chunk + chunks_done;
      if (chunk < stage.states.outer) io.store(task.strip_of(stage.states.at(chunk, task.sequence.head))[piece], b.x);
    } else if (stage.final_state) {
      const Matrix to = task.strip_of(stage.final_state.at(task.number, task.sequence.head))[piece];
      if (!to.is_transposed) return io.store(to, b.x);
      auto columns = turned();
      transpose(columns, b.x);
      io.store(to.transposed(), columns);
    }
  }

  AICORE void begin(Io& io, const Task& task, const Slot& slot) {
    for (const Piece piece : own_pieces<Band>(stage.key_width(), task.cols)) {
      const Matrix from = task.strip_of(stage.initial_state.at(task.number, task.sequence.head))[piece];
      if (!from) {
        fill(b.x.shaped(piece.rows, piece.cols), 0);
      } else if (from.is_transposed) {
        auto columns = turned();
        io.load(columns, from.transposed());
        transpose(b.x, columns);
      } else {
        io.load(b.x, from);
      }
      publish(io, task, slot, piece, 0);
    }
  }

  AICORE void prepare(Io& io, const Task& task, const Slot& slot) {
    const Tokens chunk = chunk_of(task);
    if (task.corrects()) return provide_floats(io, chunk.in(stage.w), slot.w);
    for (const Piece band : own_bands(chunk)) {
      find_exponents(io, chunk.part(chunk.count - 1, 1), chunk.part(band.row, band.rows));
      exp(b.factors, b.exponents.row(0));
      scale_rows(io, slot.keys, keys_of(chunk), band);
    }
  }

  AICORE void multiply(Cube& cube, const Task& task, const Slot& slot) const {
    const Tokens chunk = chunk_of(task);
    if (task.corrects()) {
      cube.multiply(slot.known.corner(chunk.count, task.cols), as_floats(chunk.in(stage.w), slot.w), slot.state);
    } else {
      cube.multiply(slot.update.col_range(0, task.cols), slot.keys.row_range(0, chunk.count).transposed(),
                    slot.corrected.row_range(0, chunk.count));
    }
  }

  AICORE void finish(Io& io, const Task& task, const Slot& slot) {
    const Tokens chunk = chunk_of(task);
    if (task.corrects()) {
      for (const Piece piece : own_pieces<Band>(chunk.count, task.cols)) {
        io.load(b.x, task.strip_of(chunk.in(stage.u))[piece]);
        io.load(b.spare, slot.known[piece]);
        sub(b.x, b.x, b.spare);
        io.store(slot.corrected[piece], b.x);
        io.store(task.strip_of(chunk.in(stage.corrected))[piece], b.x);
      }
      return;
    }
    find_decays(io, b.down, chunk.part(chunk.count - 1, 1));
    fill(b.factors.shaped(1, Band::kRows), 1);
    mul(b.factors, b.factors, per_row(b.down));
    for (const Piece piece : own_pieces<Band>(stage.key_width(), task.cols)) {
      io.load(b.x, slot.state[piece]);
      io.load(b.spare, slot.update[piece]);
      mul(b.x, b.x, per_row(b.factors));
      add(b.x, b.x, b.spare);
      publish(io, task, slot, piece, task.round / 2 + 1);
    }
  }
};

AICORE inline void chunk_states(const ChunkStates& stage) { run_pipeline<States>(stage); }

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(mixed, chunk_states, ChunkStates);
