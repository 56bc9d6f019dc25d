// Row by row: X(i) = I(i) - sum over j of M(i, j) X(j).

#include "linear_attention/tri_inv/ascend.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/chunks.h"
#include "npu/io.h"

namespace tegula::npu {

// For matrices of up to N rows, in strips of W columns.
template <int N, int W>
AICORE inline void sweep(const InverseBySweep& inverse) {
  struct Blocks : Ub {
    Block<N, W> x{*this}, terms{*this};
    Block<W, N> m{*this}, depth{*this};
    Line<N> rows{*this}, cols{*this};
    Line<W> sum{*this};
  };
  auto b = allocate<Blocks>();
  const bool is_upper = inverse.part == MatrixPart::upper;
  Io io;
  ChunkWalk walk(inverse.chunks);
  for (Index task = first_task(); task < inverse.tasks(); task += task_step()) {
    const Index number = task / inverse.strips();
    const Tokens chunk = walk.chunk(number / inverse.m.inner, number % inverse.m.inner);
    const Index n = chunk.count;
    if (n == 0) continue;
    const Piece strip = Pieces{n, inverse.out.first.cols, N, W}[task % inverse.strips()];
    count_up(b.rows, 0, n);
    count_up(b.cols, strip.col, strip.cols);
    differences(b.terms, b.rows, b.cols);
    fill(b.x.shaped(n, strip.cols), 1);
    keep_where(b.x, b.x, b.terms, pto::CmpMode::EQ);

    const Pieces bands = pieces_of<decltype(b.m)>(n, n);
    for (Index done = 0; done < bands.count(); ++done) {
      const Piece band = bands[is_upper ? bands.count() - 1 - done : done];
      if (strip.col >= n || (is_upper ? band.row > strip.col : band.row < strip.col)) continue;
      io.load(b.m, chunk.in(inverse.m)[band]);
      count_up(b.cols, band.row, band.rows);
      differences(b.depth, b.cols, b.rows);
      keep_where(b.m, b.m, b.depth, is_upper ? pto::CmpMode::LT : pto::CmpMode::GT);
      for (Index step = 0; step < band.rows; ++step) {
        const Index row = is_upper ? band.rows - 1 - step : step;
        // The rows of X that matter, from one at which the row of M is aligned.
        const Index first = is_upper ? (band.row + row) / 8 * 8 : strip.col;
        const Index count = (is_upper ? least(n, strip.col + W) : band.row + row + 1) - first;
        mul(b.terms, b.x.row_range(first, count), per_row(b.m.row(row).col_range(first, count)));
        col_sums(b.sum, b.terms);
        sub(b.x.row(band.row + row), b.x.row(band.row + row), b.sum);
      }
    }
    // An overflow turns the zeros next to the diagonal into NaN.
    count_up(b.cols, strip.col, strip.cols);
    differences(b.terms, b.rows, b.cols);
    keep_where(b.x, b.x, b.terms, is_upper ? pto::CmpMode::LE : pto::CmpMode::GE);
    io.store(chunk.in(inverse.out)[strip], b.x);
  }
}

AICORE inline void inverse_by_sweep(const InverseBySweep& inverse) {
  if (inverse.strip() == 64) sweep<64, 64>(inverse);
  if (inverse.strip() == 32) sweep<128, 32>(inverse);
  if (inverse.strip() == 16) sweep<256, 16>(inverse);
}

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, inverse_by_sweep, InverseBySweep);
