// A task owns a block of output rows, whose sums stay in the cache as fp32. For each offset in turn it gathers the
// input rows that reach the block, multiplies them by that filter, and adds the products in. So tasks never meet, no
// sum depends on the threads, and the gathered rows are never held whole.

#include <algorithm>
#include <numeric>
#include <string>

#include "core/error.h"
#include "core/executor.h"
#include "core/portable.h"
#include "gemm/gemm.h"
#include "geometry/rows.h"
#include "geometry/sparse_conv/kernel.h"

namespace tegula::portable {
namespace {

using geometry::copy_row;

// An offset reaches only a part of a block, which must still be rows enough to repay reading its filter.
constexpr Index kBlockRows = 512;
// The most rows of one product.
constexpr Index kPieceRows = 192;
// How many rows ahead a gather prefetches.
constexpr Index kLookahead = 16;

struct Pair {
  std::int32_t from;
  std::int32_t to;
};

// The pairs of all offsets, one list after another.
struct PairLists {
  Pair* pairs;
  Index* starts;  // [count + 1]
  Index count;

  std::span<Pair> operator[](Index offset) const { return {pairs + starts[offset], pairs + starts[offset + 1]}; }
  Index total() const { return starts[count]; }
};

Index checked(const char* op, const char* name, Index value, Index bound) {
  if (value < 0 || value >= bound) refuse(op, name, "in [0, " + std::to_string(bound) + ")", std::to_string(value));
  return value;
}

PairLists checked_lists(Scratch& scratch, const IndiceConvParams& params) {
  constexpr const char* kOp = "indice_conv";
  const Index count = params.counts.sizes[0];
  auto* starts = scratch.take<Index>(count + 1);
  starts[0] = 0;
  for (Index offset = 0; offset < count; ++offset) {
    const Index length = checked(kOp, "indice_pair_num", params.counts.integer(offset), params.pairs.sizes[2] + 1);
    starts[offset + 1] = starts[offset] + length;
  }
  const PairLists lists{scratch.take<Pair>(starts[count]), starts, count};
  parallel_ranges(count, count * kElementsWorthATask / (lists.total() + 1), [&](Range some) {
    for (Index offset = some.begin; offset < some.end; ++offset) {
      const TensorView from = params.pairs.select(0, offset).select(0, params.is_inverse ? 1 : 0);
      const TensorView to = params.pairs.select(0, offset).select(0, params.is_inverse ? 0 : 1);
      const std::span<Pair> list = lists[offset];
      for (Index at = 0; at < std::ssize(list); ++at) {
        list[at].from = checked(kOp, "indice_pairs", from.integer(at), params.features.sizes[0]);
        list[at].to = checked(kOp, "indice_pairs", to.integer(at), params.out.sizes[0]);
      }
    }
  });
  return lists;
}

// Each offset's pairs, dealt out to the blocks that they lead to.
class BlockPairs {
 public:
  BlockPairs(Scratch& scratch, const PairLists& lists, Index blocks)
      : blocks_(blocks), pairs_(scratch.take<Pair>(lists.total())), ends_(scratch.take<Index>(lists.count * blocks)) {
    parallel_ranges(lists.count, lists.count * kElementsWorthATask / (lists.total() + 1), [&](Range some) {
      for (Index offset = some.begin; offset < some.end; ++offset) {
        Index* ends = ends_ + offset * blocks;
        std::fill_n(ends, blocks, 0);
        for (const Pair pair : lists[offset]) ++ends[pair.to / kBlockRows];
        std::exclusive_scan(ends, ends + blocks, ends, lists.starts[offset]);
        for (const Pair pair : lists[offset]) pairs_[ends[pair.to / kBlockRows]++] = pair;
      }
    });
  }

  std::span<const Pair> of(Index offset, Index block) const {
    const Index at = offset * blocks_ + block;
    return {pairs_ + (at == 0 ? 0 : ends_[at - 1]), pairs_ + ends_[at]};
  }

 private:
  Index blocks_;
  Pair* pairs_;
  Index* ends_;
};

template <class Function>
void for_each_piece(std::span<const Pair> pairs, Function function) {
  const Index count = ceil_div(std::ssize(pairs), kPieceRows);
  for (Index piece = 0; piece < count; ++piece) {
    const Range own = share(std::ssize(pairs), count, piece);
    function(pairs.subspan(own.begin, own.size()));
  }
}

MatrixView gather(Scratch& scratch, const MatrixView source, std::span<const Pair> pairs, std::int32_t Pair::* end) {
  const Index row_bytes = source.cols * size_of(source.dtype);
  auto* rows = scratch.take<std::byte>(std::ssize(pairs) * row_bytes);
  const Index count = std::ssize(pairs);
  const Index dense_bytes = source.col_stride == 1 ? row_bytes : 0;
  for (Index at = -kLookahead; at < count; ++at) {
    if (at + kLookahead < count) {
      const auto* ahead = static_cast<const std::byte*>(source.at(pairs[at + kLookahead].*end, 0));
      for (Index byte = 0; byte < dense_bytes; byte += kCacheLine) __builtin_prefetch(ahead + byte);
    }
    if (at >= 0) copy_row(rows + at * row_bytes, source, pairs[at].*end);
  }
  return {rows, source.dtype, count, source.cols, source.cols, 1};
}

Tile product(Scratch& scratch, const MatrixView& a, const MatrixView& b) {
  const Tile c = Tile::uninitialised(scratch, a.rows, b.cols);
  gemm::run({a, b, c});
  return c;
}

// Whole groups of a tile's padding, which the compiler turns into vectors with no tail.
void add_row(float* __restrict sum, const float* __restrict term, Index length) {
  for (Index col = 0; col < length; col += Tile::kPadding) {
    for (Index lane = 0; lane < Tile::kPadding; ++lane) sum[col + lane] += term[col + lane];
  }
}

void convolve(const MatrixView& out, const MatrixView& features, const TensorView& filters, const PairLists& lists) {
  if (out.rows == 0 || out.cols == 0) return;
  const Index blocks = ceil_div(out.rows, kBlockRows);
  Scratch scratch;
  const BlockPairs dealt(scratch, lists, blocks);
  parallel_for(blocks, [&](Index block) {
    const Range rows{block * kBlockRows, std::min((block + 1) * kBlockRows, out.rows)};
    Scratch for_the_block;
    const Tile sums = Tile::zeros(for_the_block, rows.size(), out.cols);
    for (Index offset = 0; offset < lists.count; ++offset) {
      for_each_piece(dealt.of(offset, block), [&](std::span<const Pair> pairs) {
        Scratch for_the_piece;
        const MatrixView inputs = gather(for_the_piece, features, pairs, &Pair::from);
        const Tile terms = product(for_the_piece, inputs, filters.select(0, offset).matrix());
        for (Index at = 0; at < terms.rows; ++at) add_row(sums[pairs[at].to - rows.begin], terms[at], out.cols);
      });
    }
    tile::store(out.row_range(rows), sums);
  });
}

void find_filter_gradients(const TensorView& d_filters, const MatrixView& features, const MatrixView& d_out,
                           const PairLists& lists) {
  if (features.cols == 0 || d_out.cols == 0) return;
  parallel_for(lists.count, [&](Index offset) {
    Scratch scratch;
    const Tile sums = Tile::zeros(scratch, features.cols, d_out.cols);
    for_each_piece(lists[offset], [&](std::span<const Pair> pairs) {
      Scratch for_the_piece;
      const MatrixView inputs = gather(for_the_piece, features, pairs, &Pair::from);
      const MatrixView seeds = gather(for_the_piece, d_out, pairs, &Pair::to);
      add_row(sums.data, product(for_the_piece, inputs.transposed(), seeds).data, sums.rows * sums.stride);
    });
    tile::store(d_filters.select(0, offset).matrix(), sums);
  });
}

}  // namespace

void indice_conv(const IndiceConvParams& params) {
  Scratch scratch;
  convolve(params.out.matrix(), params.features.matrix(), params.filters, checked_lists(scratch, params));
}

void indice_conv_backward(const IndiceConvBackwardParams& params) {
  const MatrixView d_out = params.forward.out.matrix();
  Scratch scratch;
  const PairLists lists = checked_lists(scratch, params.forward);
  if (params.d_filters) find_filter_gradients(params.d_filters, params.forward.features.matrix(), d_out, lists);
  if (!params.d_features) return;
  for (Index at = 0; at < lists.total(); ++at) std::swap(lists.pairs[at].from, lists.pairs[at].to);
  convolve(params.d_features.matrix(), d_out, params.forward.filters.transposed(1, 2), lists);
}

void gathered_conv(const GatheredConvParams& params) {
  constexpr const char* kOp = "gathered_indice_conv";
  const Index rows = params.rows.sizes[0];
  const Index count = params.filters.sizes[0];
  Scratch scratch;
  const PairLists lists{scratch.take<Pair>(rows), scratch.take<Index>(count + 1), count};
  auto* is_taken = scratch.take<bool>(rows);
  std::fill_n(is_taken, rows, false);
  std::fill_n(lists.starts, count + 1, 0);
  for (Index row = 0; row < rows; ++row) {
    ++lists.starts[checked(kOp, "k_idx", params.offsets.integer(row), count)];
    const Index target = checked(kOp, "s_idx", params.targets.integer(row), rows);
    if (is_taken[target]) refuse(kOp, "s_idx", "all different", std::to_string(target) + " twice");
    is_taken[target] = true;
  }
  // Filling each list from its end leaves its start behind.
  std::partial_sum(lists.starts, lists.starts + count + 1, lists.starts);
  for (Index row = rows - 1; row >= 0; --row) {
    Pair& pair = lists.pairs[--lists.starts[params.offsets.integer(row)]];
    pair = {static_cast<std::int32_t>(row), static_cast<std::int32_t>(params.targets.integer(row))};
  }
  convolve(params.out.matrix(), params.rows.matrix(), params.filters, lists);
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(indice_conv);
TEGULA_PORTABLE_KERNEL(indice_conv_backward);
TEGULA_PORTABLE_KERNEL(gathered_conv);
