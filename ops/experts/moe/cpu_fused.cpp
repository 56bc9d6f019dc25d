// Tokens go in blocks, each in two phases. In the first, a task gathers some of one expert's tokens, multiplies them by
// matching strips of the gate and up weights, and keeps only silu(gate) * up. In the second, a task owns a strip of the
// result and adds up the experts' shares of it in their order. So tasks never meet, and neither the expanded tokens
// nor the experts' results are ever held whole.

#include <algorithm>
#include <vector>

#include "core/executor.h"
#include "experts/moe/cpu_copy.h"
#include "experts/moe/kernel.h"
#include "experts/moe/routes.h"
#include "gemm/gemm.h"
#include "gemm/quantised.h"
#include "gemm/scheduler.h"
#include "simd/math.h"
#include "tile/rows.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::CodeLayout;
using simd::F32;

// Each block reads the weights again, which this many rows for each expert repay.
constexpr Index kRowsWorthAnExpert = 256;
constexpr Index kMostTokens = 2048;
// The most that one product takes. Each rearranges its rows, which a wide strip repays.
constexpr Index kMostRows = 512;
constexpr Index kMostCols = 512;
// Whole panels of every kind of packed weight.
constexpr Index kColUnit = CodeLayout::kBundle;
// Reading an expert's weights takes as long as multiplying them by this many rows.
constexpr Index kRowsToReadWeights = 16;
// Experts differ in their numbers of rows, so each thread needs several tasks to even them out.
constexpr Index kUnevenTasksPerThread = 4;

// Returns a * weights[expert][cols]', computed on this thread.
Tile project(Scratch& scratch, const MatrixView& a, const ExpertWeights& weights, Index expert, Range cols) {
  const TensorView own = weights.data.select(0, expert);
  gemm::Problem problem{a, {}, {}};
  Index unwanted = 0;
  if (weights.is_packed()) {
    unwanted = cols.begin % kColUnit;
    const Index panel = (cols.begin - unwanted) / (is_float(own.dtype) ? gemm::panel_width() : CodeLayout::kWidth);
    problem.b = {own.select(0, panel).data, own.dtype, a.cols, unwanted + cols.size()};
    problem.b_is_packed = true;
    problem.group_size = weights.group_size;
  } else {
    problem.b = own.matrix().row_range(cols).transposed();
  }
  // The padding lets vectors start anywhere, and keeps the rows out of one another's cache sets.
  const Tile sums = Tile::uninitialised(scratch, a.rows, problem.b.cols + Tile::kPadding);
  problem.c = sums.corner(a.rows, problem.b.cols);
  gemm::run(problem);
  return {sums.data + unwanted, a.rows, cols.size(), sums.stride};
}

MatrixView take_matrix(Scratch& scratch, DType dtype, Index rows, Index cols) {
  const Index size = size_of(dtype);
  const Index row_bytes = (ceil_div(cols * size, kCacheLine) | 1) * kCacheLine;  // An odd number of lines, likewise.
  return {scratch.take<std::byte>(rows * row_bytes), dtype, rows, cols, row_bytes / size, 1};
}

class TokenBlock {
 public:
  TokenBlock(const FusedMoeParams& params, Range tokens)
      : params_(params),
        x_(params.x.matrix().row_range(tokens)),
        out_(params.out.matrix().row_range(tokens)),
        routes_(scratch_, params.topk_ids.matrix().row_range(tokens),
                {params.first_expert, params.first_expert + params.w1.data.sizes[0]}),
        topk_weights_(Tile::uninitialised(scratch_, tokens.size(), params.topk_ids.row_length())),
        hidden_(take_matrix(scratch_, x_.dtype == DType::bf16 ? DType::bf16 : DType::f32, routes_.row_count(),
                            params.inner)) {
    tile::load(topk_weights_, params.topk_weights.matrix().row_range(tokens));
    for (Index expert = 0; expert < routes_.expert_count(); ++expert) cost_ += cost_of(routes_.rows_of(expert));
    threads_ = std::clamp<Index>(cost_ * params.inner * x_.cols / gemm::kProductsWorthAThread, 1, thread_count());
  }

  void compute() const {
    const std::vector<Piece> pieces = cut_hidden();
    run_tasks(std::ssize(pieces), [&](Index task) { project_up(pieces[task]); });

    // Tokens are cut only for want of strips, since each part reads the weights again.
    const Index strips = std::min(round_up(ceil_div(out_.cols, kMostCols), threads_), ceil_div(out_.cols, kColUnit));
    const Index parts = std::clamp<Index>(threads_ / strips, 1, out_.rows);
    run_tasks(strips * parts, [&](Index task) {
      project_down(share(out_.rows, parts, task % parts), share(out_.cols, strips, task / parts, kColUnit));
    });
  }

 private:
  // A part of `hidden_`.
  struct Piece {
    Index expert;
    Range rows;
    Range cols;
  };

  static Index cost_of(Range rows) { return rows.size() > 0 ? rows.size() + kRowsToReadWeights : 0; }

  template <class Function>
  static void for_each_batch(Range rows, Function function) {
    const Index count = ceil_div(rows.size(), kMostRows);
    for (Index batch = 0; batch < count; ++batch) {
      const Range part = share(rows.size(), count, batch);
      function(Range{rows.begin + part.begin, rows.begin + part.end});
    }
  }

  // With one thread, all run inside one task, which keeps the products from waking the others.
  void run_tasks(Index count, FunctionRef<void(Index)> task) const {
    if (threads_ > 1) return parallel_for(count, task);
    parallel_for(1, [&](Index) {
      for (Index index = 0; index < count; ++index) task(index);
    });
  }

  std::vector<Piece> cut_hidden() const {
    const Index width = hidden_.cols;
    const Index wanted = threads_ > 1 ? threads_ * kUnevenTasksPerThread : 1;
    std::vector<Piece> pieces;
    for (Index expert = 0; expert < routes_.expert_count(); ++expert) {
      for_each_batch(routes_.rows_of(expert), [&](Range rows) {
        const Index strips =
            std::clamp(ceil_div(wanted * cost_of(rows), cost_), ceil_div(width, kMostCols), ceil_div(width, kColUnit));
        for (Index strip = 0; strip < strips; ++strip) {
          pieces.push_back({expert, rows, share(width, strips, strip, kColUnit)});
        }
      });
    }
    return pieces;
  }

  void project_up(const Piece& piece) const {
    const auto& [expert, rows, cols] = piece;
    Scratch scratch;
    const MatrixView a = take_matrix(scratch, x_.dtype, rows.size(), x_.cols);
    for (Index row = 0; row < a.rows; ++row) copy_row(a.at(row, 0), x_, routes_[rows.begin + row].token);

    const Tile gate = project(scratch, a, params_.w1, expert, cols);
    const Tile up = project(scratch, a, params_.w1, expert, {hidden_.cols + cols.begin, hidden_.cols + cols.end});
    for (Index row = 0; row < a.rows; ++row) {
      map_row(gate[row], gate.cols, [](F32 x, F32 y) { return simd::silu(x) * y; }, gate[row], up[row]);
    }
    tile::store(hidden_.row_range(rows).col_range(cols), gate);
  }

  void project_down(Range tokens, Range cols) const {
    Scratch scratch;
    const Tile totals = Tile::zeros(scratch, tokens.size(), cols.size());
    for (Index expert = 0; expert < routes_.expert_count() && hidden_.cols > 0; ++expert) {
      for_each_batch(routes_.rows_of(expert, tokens), [&](Range rows) {
        Scratch for_the_product;
        const Tile results = project(for_the_product, hidden_.row_range(rows), params_.w2, expert, cols);
        for (Index row = 0; row < results.rows; ++row) {
          const moe::Routes::Choice choice = routes_[rows.begin + row];
          const F32 weight = simd::broadcast(topk_weights_[choice.token][choice.rank]);
          float* total = totals[choice.token - tokens.begin];
          map_row(
              total, results.cols, [weight](F32 y, F32 sum) { return simd::fma(weight, y, sum); }, results[row], total);
        }
      });
    }
    tile::store(out_.row_range(tokens).col_range(cols), totals);
  }

  const FusedMoeParams& params_;
  const MatrixView x_, out_;
  Scratch scratch_;
  const moe::Routes routes_;
  const Tile topk_weights_;
  const MatrixView hidden_;  // silu(gate) * up, for each row of the routes
  Index cost_ = 0;
  Index threads_ = 1;
};

}  // namespace

void fused_moe(const FusedMoeParams& params) {
  const MatrixView ids = params.topk_ids.matrix();
  moe::check_indices("fused_moe", "topk_ids", ids, {0, params.num_experts});
  if (params.out.row_length() == 0) return;
  const Index experts = std::min(params.num_experts, kMostTokens);
  const Index most_tokens =
      std::clamp(kRowsWorthAnExpert * experts / std::max<Index>(ids.cols, 1), kRowsWorthAnExpert, kMostTokens);
  const Index blocks = ceil_div(ids.rows, most_tokens);
  for (Index block = 0; block < blocks; ++block) TokenBlock(params, share(ids.rows, blocks, block)).compute();
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(fused_moe);
