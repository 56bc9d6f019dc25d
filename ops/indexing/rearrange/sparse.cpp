#include <algorithm>
#include <array>
#include <string>

#include "core/error.h"
#include "core/executor.h"
#include "core/portable.h"
#include "indexing/rearrange/kernel.h"
#include "indexing/rearrange/rows.h"
#include "tile/tile.h"

namespace tegula::portable {
namespace {

enum class Repeats : bool { refused, allowed };

void expect_sorted(const char* op, const char* argument, const TensorView indices, Repeats repeats) {
  const bool may_repeat = repeats == Repeats::allowed;
  for (Index at = 0, floor = -1; at < indices.sizes[0]; ++at) {
    const Index index = indices.integer(at);
    if (index <= floor) {
      refuse(op, argument, may_repeat ? "sorted and not negative" : "sorted, unique and not negative",
             std::to_string(index) + " at index " + std::to_string(at));
    }
    floor = index - Index{may_repeat};
  }
}

// The first place from `begin` on whose index is at least `wanted`.
Index lower_bound(const TensorView& indices, Index begin, Index wanted) {
  for (Index end = indices.sizes[0]; begin < end;) {
    const Index middle = begin + (end - begin) / 2;
    if (indices.integer(middle) < wanted) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// For some of the sorted `keys`, the place of each among the sorted `stored`, or kNoRow.
void find_places(Index* places, const TensorView keys, Range some, const TensorView stored) {
  Index place = lower_bound(stored, 0, keys.integer(some.begin));
  const Index end = std::min(stored.sizes[0], lower_bound(stored, place, keys.integer(some.end - 1)) + 1);
  // Walking past this many for each key costs more than searching.
  constexpr Index kLongestWalk = 32;
  const bool searches = end - place > kLongestWalk * some.size();
  Index at = 0;
  // Which side advances is a matter of chance, so that is arithmetic and not a branch.
  while (at < some.size() && place < end) {
    const Index key = keys.integer(some.begin + at);
    if (searches) place = lower_bound(stored, place, key);
    if (place == end) break;
    const Index found = stored.integer(place);
    places[at] = place | -Index{found != key};
    at += found >= key;
    place += found < key;
  }
  std::fill(places + at, places + some.size(), kNoRow);
}

// Multiplies the values at these places.
void write_products(const MatrixView& out, const std::array<const SparseVector*, 2>& vectors,
                    const std::array<const Index*, 2>& places) {
  Scratch scratch;
  const Tile factors = Tile::uninitialised(scratch, 2, out.cols);
  void* gathered = scratch.take<float>(out.cols);
  for (Index side = 0; side < 2; ++side) {
    const MatrixView column{gathered, vectors[side]->values.dtype, out.cols, 1, 1, 1};
    gather_rows(column, as_column(vectors[side]->values), places[side]);
    tile::load(factors.row_range({side, side + 1}), column.transposed());
  }
  for (Index at = 0; at < out.cols; ++at) factors[0][at] *= factors[1][at];
  tile::store(out, factors);
}

}  // namespace

void sparse_intersect(const SparseIntersectParams& params) {
  expect_sorted("sparse_binary_intersect", "indices_a", params.a.indices, Repeats::refused);
  expect_sorted("sparse_binary_intersect", "indices_b", params.b.indices, Repeats::refused);
  constexpr Index kBlock = 2048;
  const Index total = params.a.indices.sizes[0];
  Scratch scratch;
  auto* in_a = scratch.take<Index>(total);
  auto* in_b = scratch.take<Index>(total);
  parallel_for(ceil_div(total, kBlock), [&](Index block) {
    const Range some{block * kBlock, std::min(total, (block + 1) * kBlock)};
    find_places(in_b + some.begin, params.a.indices, some, params.b.indices);
  });
  Index shared = 0;
  for (Index at = 0; at < total; ++at) {
    const Index place = in_b[at];
    in_a[shared] = at;
    in_b[shared] = place;
    shared += place != kNoRow;
  }

  const MatrixView indices = as_column(params.indices(shared));
  const MatrixView products = params.products(shared).matrix();
  parallel_for(ceil_div(shared, kBlock), [&](Index block) {
    const Range some{block * kBlock, std::min(shared, (block + 1) * kBlock)};
    gather_rows(indices.row_range(some), as_column(params.a.indices), in_a + some.begin);
    write_products(products.col_range(some), {&params.a, &params.b}, {in_a + some.begin, in_b + some.begin});
  });
}

void sparse_gather(const SparseGatherParams& params) {
  gather_found_rows(as_column(params.out), as_column(params.source), [&](Range rows, Index* sources) {
    const TensorView mask = params.mask;
    const Index length = params.source.sizes[0];
    for (Index at = 0; at < rows.size(); ++at) {
      const Index index = mask.integer(rows.begin + at);
      sources[at] = index >= 0 && index < length ? index : kNoRow;
    }
  });
}

void sparse_projection(const SparseProjectionParams& params) {
  expect_sorted("sparse_mask_projection", "sparse_indices", params.sparse.indices, Repeats::refused);
  expect_sorted("sparse_mask_projection", "mask_indices", params.mask, Repeats::allowed);
  gather_found_rows(as_column(params.out), as_column(params.sparse.values), [&](Range rows, Index* sources) {
    find_places(sources, params.mask, rows, params.sparse.indices);
  });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(sparse_intersect);
TEGULA_PORTABLE_KERNEL(sparse_gather);
TEGULA_PORTABLE_KERNEL(sparse_projection);
