// Shares the matrices out among the threads, or the parts of each one if they are few and large.

#include <algorithm>

#include "core/executor.h"
#include "core/sequences.h"
#include "linear_attention/tri_inv/cpu_methods.h"

namespace tegula::TEGULA_ISA {
namespace {

// Up to this size, one thread inverts a matrix about as soon as several could, and in its own cache.
constexpr Index kSmall = 128;
// Up to this size, transposing matrices into lanes costs less than the short rows of each would. Masks make those
// cheap.
constexpr Index kTiny = simd::kLanes == kBlock ? kBlock / 2 : kBlock - 1;

// All chunks of all heads. Heads vary fastest, as they do in memory.
class Matrices {
 public:
  explicit Matrices(const TriInvParams& params)
      : params_(params),
        chunks_({params.op, params.cu_seqlens, params.m.sizes[0], params.m.sizes[2]},
                std::max<Index>(params.m.sizes[3], 1)) {}

  Index count() const { return params_.m.sizes[3] == 0 ? 0 : chunks_.count() * params_.m.sizes[1]; }
  Index largest() const { return chunks_.longest(); }

  // Calls function(out, m, lookahead to the next head) for each.
  template <class Function>
  void visit(Range indices, Function function) const {
    const Index heads = params_.m.sizes[1];
    for (Index chunk = indices.begin / heads; chunk * heads < indices.end; ++chunk) {
      const Span span = chunks_[chunk];
      const auto square = [&](const TensorView& tensor, Index head) {
        return tensor.matrix_at(span.batch, head).block(span.tokens.begin, 0, span.tokens.size(), span.tokens.size());
      };
      const Range some = overlap({0, heads}, {indices.begin - chunk * heads, indices.end - chunk * heads});
      for (Index head = some.begin; head < some.end; ++head) {
        // The hardware foresees a stream of single blocks by itself.
        const bool looks_ahead = head + 1 < heads && span.tokens.size() > kBlock;
        function(square(params_.out, head), square(params_.m, head),
                 looks_ahead ? Lookahead(square(params_.out, head + 1), square(params_.m, head + 1),
                                         params_.part == MatrixPart::upper)
                             : Lookahead());
      }
    }
  }

  // Zeroes the columns beside the inverse of a short chunk.
  void pad(const MatrixView& out) const {
    const Index width = params_.out.sizes[3] - out.cols;
    if (width == 0) return;
    Scratch scratch;
    tile::store(out.block(0, out.cols, out.rows, width), {Tile::zeros(scratch, 1, width).data, out.rows, width, 0});
  }

 private:
  const TriInvParams& params_;
  Chunks chunks_;
};

Index matrices_worth_a_task(Index n) { return kElementsWorthATask / (n * n); }

void sweep_whole_matrices(const Matrices& matrices, bool upper) {
  const Index n = matrices.largest();
  parallel_ranges(matrices.count(), matrices_worth_a_task(n), [&](Range some) {
    Scratch scratch;
    const Sweep sweep(scratch, n, n, upper);
    matrices.visit(some, [&](const MatrixView& out, const MatrixView& m, const Lookahead& next) {
      sweep.invert(out, m, {0, m.cols}, next);
      matrices.pad(out);
    });
  });
}

void sweep_strips(const Matrices& matrices, bool upper) {
  const Index n = matrices.largest();
  // Strips differ in length, so there must be several for each thread.
  const Index width = matrices.count() * n >= 4 * kStrip * thread_count() ? kStrip : kGroup;
  const Index strips = ceil_div(n, width);
  parallel_for(matrices.count() * strips, [&](Index task) {
    const Index longest_first = upper ? strips - 1 - task % strips : task % strips;
    matrices.visit({task / strips, task / strips + 1}, [&](const MatrixView& out, const MatrixView& m, const auto&) {
      const Range cols = piece({0, m.cols}, longest_first * width, width);
      if (cols.size() <= 0) return;
      if (cols.begin == 0) matrices.pad(out);
      Scratch scratch;
      Sweep(scratch, m.rows, width, upper).invert(out, m, cols);
    });
  });
}

// For work that is made of products. A few large matrices take turns, and each product then uses all threads.
void share_out(Index count, Index n, FunctionRef<void(Range)> work) {
  if (n > kSmall && count < Index{2} * thread_count()) return work({0, count});
  parallel_ranges(count, matrices_worth_a_task(n) / 4, work);
}

void multiply_out(const Matrices& matrices, const TriInvParams& params) {
  share_out(matrices.count(), matrices.largest(), [&](Range some) {
    matrices.visit(some, [&](const MatrixView& out, const MatrixView& m, const Lookahead& next) {
      invert_by_products(out, m, params, next);
      matrices.pad(out);
    });
  });
}

}  // namespace

void tri_inv(const TriInvParams& params) {
  const Matrices matrices(params);
  if (matrices.count() == 0) return;
  if (params.method != InverseMethod::column_sweep) return multiply_out(matrices, params);

  const bool upper = params.part == MatrixPart::upper;
  const Index n = params.m.sizes[3];
  const bool is_plain_batch = !params.cu_seqlens && params.m.sizes[0] == 1 && params.m.sizes[2] == n;
  if (is_plain_batch && n <= kTiny && matrices.count() >= simd::kLanes) {
    return parallel_ranges(matrices.count(), matrices_worth_a_task(n), [&](Range some) {
      sweep_side_by_side(params.out.select(0, 0), params.m.select(0, 0), some, upper);
    });
  }
  const Index largest_whole = matrices.count() >= Index{4} * thread_count() ? 2 * kSmall : kSmall;
  (matrices.largest() <= largest_whole ? sweep_whole_matrices : sweep_strips)(matrices, upper);
}

void tri_inv_backward(const TriInvBackwardParams& params) {
  const Index n = params.m.sizes[2];
  if (n == 0) return;
  share_out(params.m.sizes[0], n, [&](Range some) {
    for (Index index = some.begin; index < some.end; ++index) {
      const auto matrix = [index](const TensorView& batch) { return batch.select(0, index).matrix(); };
      find_gradient(matrix(params.d_m), matrix(params.m), matrix(params.d_out), params.upper);
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(tri_inv);
TEGULA_CPU_KERNEL(tri_inv_backward);
