#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "attention/paged_cache/kernel.h"
#include "core/error.h"
#include "core/executor.h"
#include "matmul/quant_matmul/kernel.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {
namespace {

// Between matrices of one type.
void copy_elements(const MatrixView& to, const MatrixView& from) {
  const Index bytes = size_of(to.dtype);
  const Index run = to.col_stride == 1 && from.col_stride == 1 ? to.cols : 1;
  for (Index row = 0; row < to.rows; ++row) {
    for (Index col = 0; col < to.cols; col += run) std::memmove(to.at(row, col), from.at(row, col), run * bytes);
  }
}

void write_head(const WritePagedCacheParams::Side& side, Index head, const TensorView& slots) {
  constexpr Index kTokensAtOnce = 32;
  const TensorView rows = side.rows.select(1, head);
  const Index width = rows.sizes[1];
  const Index block_size = side.cache.sizes[2];
  const bool is_converted = !side.scales && rows.dtype != side.cache.dtype;
  Scratch scratch;
  const Tile floats = Tile::uninitialised(scratch, is_converted ? 1 : 0, width);
  auto* codes = scratch.take<std::int8_t>(side.scales ? kTokensAtOnce * width : 0);
  std::array<float, kTokensAtOnce> scales;

  for (Index first = 0; first < rows.sizes[0]; first += kTokensAtOnce) {
    TensorView some = rows;
    some.data = rows.select(0, first).data;
    some.sizes[0] = std::min(kTokensAtOnce, rows.sizes[0] - first);
    if (side.scales) {
      const TensorView quantised = TensorView::contiguous(codes, DType::i8, {some.sizes[0], width});
      tegula::dynamic_quant({some, quantised, TensorView::contiguous(scales.data(), DType::f32, {some.sizes[0]})});
      some = quantised;
    }
    for (Index token = 0; token < some.sizes[0]; ++token) {
      const Index slot = slots.integer(first + token);
      if (slot < 0) continue;
      const Index block = slot / block_size;
      const Index row = slot % block_size;
      const MatrixView from = some.matrix().row_range({token, token + 1});
      const MatrixView to = side.cache.matrix_at(block, head).row_range({row, row + 1});
      if (is_converted) {
        tile::load(floats, from);
        tile::store(to, floats);
      } else {
        copy_elements(to, from);
      }
      if (side.scales) *static_cast<float*>(side.scales.select(1, head).matrix().at(block, row)) = scales[token];
    }
  }
}

void copy_block(const TensorView& to, const TensorView& from) {
  for (Index row = 0, rows = to.row_count(); row < rows;) {
    const MatrixView run = to.row_run({row, rows});
    copy_elements(run, from.row_run({row, rows}));
    row += run.rows;
  }
}

// The addresses from a tensor's first byte to its last.
Range extent_of(const TensorView& view) {
  Index last = 0;
  for (int dim = 0; dim < view.rank; ++dim) last += (view.sizes[dim] - 1) * view.strides[dim];
  const auto begin = reinterpret_cast<Index>(view.data);
  return {begin, begin + (last + 1) * size_of(view.dtype)};
}

bool may_overlap(const TensorView& one, const TensorView& other) {
  return extent_of(one).begin < extent_of(other).end && extent_of(other).begin < extent_of(one).end;
}

TensorView dense_like(Scratch& scratch, TensorView view) {
  Index elements = 1;
  for (int dim = view.rank - 1; dim >= 0; elements *= view.sizes[dim--]) view.strides[dim] = elements;
  view.data = scratch.take<std::byte>(elements * size_of(view.dtype));
  return view;
}

TensorView set_aside(Scratch& scratch, const TensorView& view) {
  const TensorView copy = dense_like(scratch, view);
  copy_block(copy, view);
  return copy;
}

// One column of the mapping, checked.
std::vector<Index> blocks_of(const TensorView& mapping, Index column, Index count) {
  std::vector<Index> blocks(mapping.sizes[0]);
  for (Index pair = 0; pair < mapping.sizes[0]; ++pair) {
    blocks[pair] = mapping.select(1, column).integer(pair);
    if (blocks[pair] < 0 || blocks[pair] >= count) {
      refuse("copy_blocks", "block_mapping",
             std::string(column == 0 ? "sources" : "destinations") + " from 0 to below " + std::to_string(count),
             std::to_string(blocks[pair]) + " in pair " + std::to_string(pair));
    }
  }
  return blocks;
}

}  // namespace

void write_paged_cache(const WritePagedCacheParams& params) {
  const TensorView& cache = params.sides[0].cache;
  const Index tokens = params.slots.sizes[0];
  for (Index token = 0; token < tokens; ++token) {
    if (const Index slot = params.slots.integer(token); slot >= cache.sizes[0] * cache.sizes[2]) {
      refuse("write_paged_cache", "slot_mapping",
             "below the " + std::to_string(cache.sizes[0] * cache.sizes[2]) + " slots of the cache",
             std::to_string(slot) + " at index " + std::to_string(token));
    }
  }
  Scratch scratch;
  auto sides = params.sides;
  for (auto& side : sides) {
    const bool is_at_risk = may_overlap(side.rows, sides[0].cache) || may_overlap(side.rows, sides[1].cache);
    if (is_at_risk && side.rows.row_count() * side.rows.row_length() > 0) side.rows = set_aside(scratch, side.rows);
  }
  // A task takes all tokens of a head, so that equal slots do not race.
  const Index heads = cache.sizes[1];
  parallel_ranges(2 * heads, kElementsWorthATask / std::max<Index>(tokens * cache.sizes[3], 1), [&](Range range) {
    for (Index task = range.begin; task < range.end; ++task)
      write_head(sides[task / heads], task % heads, params.slots);
  });
}

void copy_blocks(const CopyBlocksParams& params) {
  const TensorView& dst = params.dst;
  const TensorView& src = params.src;
  const std::vector<Index> sources = blocks_of(params.mapping, 0, src.sizes[0]);
  const std::vector<Index> destinations = blocks_of(params.mapping, 1, dst.sizes[0]);
  std::vector<Index> written = destinations;
  std::ranges::sort(written);
  if (const auto twice = std::ranges::adjacent_find(written); twice != written.end()) {
    refuse("copy_blocks", "block_mapping", "free of repeated destinations", std::to_string(*twice) + " twice");
  }
  const Index elements = sources.empty() ? 0 : dst.select(0, 0).row_count() * dst.row_length();
  if (elements == 0) return;

  // Sources that may be overwritten are set aside first.
  const bool is_same_view = dst.data == src.data && dst.strides == src.strides;
  Scratch scratch;
  std::vector<TensorView> blocks;
  blocks.reserve(sources.size());
  for (const Index source : sources) {
    const bool is_at_risk = is_same_view ? std::ranges::binary_search(written, source) : may_overlap(dst, src);
    blocks.push_back(is_at_risk ? set_aside(scratch, src.select(0, source)) : src.select(0, source));
  }
  parallel_ranges(std::ssize(blocks), kElementsWorthATask / elements, [&](Range pairs) {
    for (Index pair = pairs.begin; pair < pairs.end; ++pair)
      copy_block(dst.select(0, destinations[pair]), blocks[pair]);
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(write_paged_cache);
TEGULA_CPU_KERNEL(copy_blocks);
