#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/executor.h"
#include "core/portable.h"
#include "indexing/rearrange/kernel.h"
#include "indexing/rearrange/rows.h"

namespace tegula::portable {
namespace {

// Positions are handled in blocks. Counting first tells each block where its results start.
constexpr Index kBlock = 4096;

Range block_of(Index total, Index block) { return {block * kBlock, std::min(total, (block + 1) * kBlock)}; }

void for_each_block(Index total, FunctionRef<void(Index, Range)> task) {
  parallel_ranges(ceil_div(total, kBlock), 4, [&](Range blocks) {
    for (Index block = blocks.begin; block < blocks.end; ++block) task(block, block_of(total, block));
  });
}

// For each position, the first mask that is true there, or else the number of masks.
void find_owners(std::int32_t* owners, const MatrixView& masks, Range positions) {
  const auto count = static_cast<std::int32_t>(masks.rows);
  std::fill_n(owners, positions.size(), count);
  for (std::int32_t mask = 0; mask < count; ++mask) {
    const auto* flags = static_cast<const std::uint8_t*>(masks.at(mask, positions.begin));
    for (Index at = 0; at < positions.size(); ++at) {
      // A minimum vectorises, where a choice would be a branch that no CPU could predict.
      owners[at] = std::min(owners[at], mask + (flags[at] == 0) * count);
    }
  }
}

}  // namespace

void boolean_mask(const BooleanMaskParams& params) {
  const auto* flags = static_cast<const std::uint8_t*>(params.mask.data);
  const Index total = params.mask.sizes[0];
  std::vector<Index> starts(ceil_div(total, kBlock) + 1);
  for_each_block(total, [&](Index block, Range some) {
    std::int32_t count = 0;
    for (Index at = some.begin; at < some.end; ++at) count += flags[at] != 0;
    starts[block + 1] = count;
  });
  for (std::size_t block = 1; block < starts.size(); ++block) starts[block] += starts[block - 1];

  auto* positions = static_cast<Index*>(params.positions(starts.back()).data);
  for_each_block(total, [&, flags, positions](Index block, Range some) {
    // A position that is not kept is overwritten by the next, which spares a branch that no CPU could predict.
    for (Index at = some.begin, kept = starts[block], end = starts[block + 1]; kept < end; ++at) {
      positions[kept] = at;
      kept += flags[at] != 0;
    }
  });
  const MatrixView data = params.data.matrix();
  gather_found_rows({params.out(starts.back()).data, data.dtype, starts.back(), data.cols, data.cols}, data,
                    [&](Range rows, Index* sources) { std::copy_n(positions + rows.begin, rows.size(), sources); });
}

void boolean_unmask(const BooleanUnmaskParams& params) {
  const MatrixView masks = params.masks.matrix();
  const Index blocks = ceil_div(masks.cols, kBlock), slots = masks.rows + 1;
  // [blocks, masks + 1]: how many positions each owns, and then where its values for that block start.
  std::vector<Index> next(blocks * slots);
  for_each_block(masks.cols, [&](Index block, Range some) {
    std::array<std::int32_t, kBlock> owners;
    find_owners(owners.data(), masks, some);
    Index* counts = &next[block * slots];
    for (Index at = 0; at < some.size(); ++at) ++counts[owners[at]];
    if (counts[masks.rows] == 0) return;
    const Index uncovered = some.begin + (std::ranges::find(owners, masks.rows) - owners.begin());
    refuse("boolean_unmask", "masks", "true somewhere for each position", "none for " + std::to_string(uncovered));
  });

  for (Index mask = 0, start = 0; mask < masks.rows; ++mask) {
    const Index first = start;
    for (Index block = 0; block < blocks; ++block) start += std::exchange(next[block * slots + mask], start);
    if (const Index given = params.counts.integer(mask); given != start - first) {
      refuse("boolean_unmask", "counts",
             "the number of values that each mask consumes, which is " + std::to_string(start - first) + " for mask " +
                 std::to_string(mask),
             std::to_string(given));
    }
  }
  if (params.values.sizes[0] != masks.cols) {
    refuse("boolean_unmask", "values", "one for each of " + std::to_string(masks.cols) + " positions",
           std::to_string(params.values.sizes[0]));
  }

  for_each_block(masks.cols, [&](Index block, Range some) {
    std::array<std::int32_t, kBlock> owners;
    std::array<Index, kBlock> sources;
    find_owners(owners.data(), masks, some);
    Index* starts = &next[block * slots];
    for (Index at = 0; at < some.size(); ++at) sources[at] = starts[owners[at]]++;
    gather_rows(as_column(params.out).row_range(some), as_column(params.values), sources.data());
  });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(boolean_mask);
TEGULA_PORTABLE_KERNEL(boolean_unmask);
