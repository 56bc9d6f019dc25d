#include "linear_attention/delta_stages/ascend.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/chunks.h"
#include "npu/io.h"

namespace tegula::npu {

AICORE inline void chunk_cumsum(const ChunkCumsum& cumsum) {
  struct Blocks : Ub {
    Block<32, ChunkCumsum::kStrip> x{*this};
    Line<ChunkCumsum::kStrip> carry{*this};
  };
  auto b = allocate<Blocks>();
  Io io;
  ChunkWalk walk(cumsum.chunks);
  for (Index task = first_task(); task < cumsum.tasks(); task += task_step()) {
    const Index number = task / cumsum.strips();
    const Tokens chunk = walk.chunk(number / cumsum.gates.inner, number % cumsum.gates.inner);
    const Pieces pieces = pieces_of<decltype(b.x)>(chunk.count, cumsum.gates.first.cols);
    for (Index band = 0; band < pieces.down(); ++band) {
      const Piece piece = pieces.at(band, task % cumsum.strips());
      io.load(b.x, chunk.in(cumsum.gates)[piece]);
      if (band > 0) add(b.x.row(0), b.x.row(0), b.carry);
      sum_down(b.x);
      copy(b.carry, b.x.row(piece.rows - 1));
      io.store(chunk.in(cumsum.sums)[piece], b.x);
    }
  }
}

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, chunk_cumsum, ChunkCumsum);
