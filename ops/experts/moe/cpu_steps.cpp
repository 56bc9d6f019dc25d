// The steps around the experts' products, for callers that compute those themselves.

#include <algorithm>
#include <vector>

#include "core/executor.h"
#include "experts/moe/cpu_copy.h"
#include "experts/moe/kernel.h"
#include "experts/moe/routes.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

struct Term {
  RowStream row;
  float weight;
};

void store_sum(const RowStream& out, Index length, const std::vector<Term>& terms) {
  constexpr Index kLookAhead = 256;
  for (Index col = 0; col < length; col += kPacketLength) {
    Packet sum{};
    for (const Term& term : terms) {
      term.row.prefetch(col + kLookAhead);
      const simd::F32 weight = simd::broadcast(term.weight);
      const auto add = [weight](simd::F32 value, simd::F32 total) { return simd::fma(weight, value, total); };
      sum = map_packets(add, term.row.load(col), sum);
    }
    out.store(col, sum);
  }
}

}  // namespace

void moe_sort(const MoeSortParams& params) {
  const MatrixView ids = params.topk_ids.matrix();
  const Range experts{0, params.offs.sizes[0]};
  moe::check_indices("moe_sort", "topk_ids", ids, experts);
  Scratch scratch;
  const moe::Routes routes(scratch, ids, experts);
  const auto set = [](const TensorView& result, Index place, Index value) {
    static_cast<std::int32_t*>(result.data)[place] = static_cast<std::int32_t>(value);
  };
  for (Index row = 0; row < routes.row_count(); ++row) {
    set(params.tokens, row, routes[row].token);
    set(params.rows, routes[row].token * ids.cols + routes[row].rank, row);
  }
  for (Index expert = 0; expert < experts.end; ++expert) set(params.offs, expert, routes.rows_of(expert).end);
}

void moe_expand(const MoeExpandParams& params) {
  const MatrixView x = params.x.matrix();
  const MatrixView out = params.out.matrix();
  moe::check_indices("moe_expand", "tokens", params.tokens.matrix(), {0, x.rows});
  parallel_ranges(out.rows, kElementsWorthATask / std::max<Index>(out.cols, 1), [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) copy_row(out.at(row, 0), x, params.tokens.integer(row));
  });
}

void moe_combine(const MoeCombineParams& params) {
  const MatrixView y = params.y.matrix();
  const MatrixView rows = params.rows.matrix();
  moe::check_indices("moe_combine", "rows", rows, {-1, y.rows});
  parallel_ranges(rows.rows, kElementsWorthATask / std::max<Index>(rows.cols * y.cols, 1), [&](Range tokens) {
    Scratch scratch;
    const Tile weights = Tile::uninitialised(scratch, 1, rows.cols);
    std::vector<Term> terms;
    for (Index token = tokens.begin; token < tokens.end; ++token) {
      tile::load(weights, params.topk_weights.matrix().row_range({token, token + 1}));
      terms.clear();
      for (Index rank = 0; rank < rows.cols; ++rank) {
        if (const Index row = moe::integer_at(rows, token, rank); row >= 0)
          terms.push_back({{y, row}, weights[0][rank]});
      }
      if (params.residual) terms.push_back({{params.residual.matrix(), token}, 1});
      store_sum({params.out.matrix(), token}, y.cols, terms);
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(moe_sort);
TEGULA_CPU_KERNEL(moe_expand);
TEGULA_CPU_KERNEL(moe_combine);
