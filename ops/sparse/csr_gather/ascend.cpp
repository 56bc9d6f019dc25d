// A gather reads UB alone, so x passes through it in parts. An index that is in none of them gives 0.

#include "sparse/csr_gather/ascend.h"

#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/io.h"

namespace tegula::npu {

AICORE inline void csr_gather(const CsrGather& gather) {
  struct Blocks : Ub {
    Line<CsrGather::kTable> table{*this};
    Line<CsrGather::kPiece> indices{*this}, places{*this}, misses{*this}, found{*this}, gathered{*this};
  };
  auto b = allocate<Blocks>();
  Io io;
  Index first_in_table = -1;
  for (Index task = first_task(); task < gather.tasks(); task += task_step()) {
    const Piece piece = pieces_of<decltype(b.indices)>(1, gather.out.cols)[task];
    // A gather takes whole lines.
    fill(b.indices, 0);
    fill(b.gathered.shaped(1, b.indices.cols), 0);
    auto given = b.indices;
    io.load(given, gather.indices[piece]);

    for (const Piece part : pieces_of<decltype(b.table)>(1, gather.x.cols)) {
      for (const Piece load : pieces_of<Line<4096>>(1, first_in_table == part.col ? 0 : part.cols)) {
        Line<4096> into(b.table.col_range(load.col, load.cols).address, 0, 0);
        io.load(into, gather.x[part][load]);
      }
      first_in_table = part.col;
      add(b.misses, b.indices, -static_cast<float>(part.col));
      larger(b.places, b.misses, 0.0f);
      smaller(b.places, b.places, static_cast<float>(part.cols - 1));
      sub(b.misses, b.misses, b.places);
      look_up(b.found, b.table, b.places);
      keep_where(b.found, b.found, b.misses, pto::CmpMode::EQ);
      add(b.gathered, b.gathered, b.found);
    }
    io.load(b.found, gather.values[piece]);
    mul(b.found, b.found, b.gathered);
    io.store(gather.out[piece], b.found);
  }
}

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, csr_gather, CsrGather);
