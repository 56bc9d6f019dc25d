// The input is cut into blocks. Their totals are added up in double precision, and each block is then scanned in fp32
// from its own offset. That takes two visits to each block, so the work goes in rounds that fit the cache: while a
// thread scans its blocks of one round, it totals those of the next. Memory is thus read once, and at the same time as
// written.

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/executor.h"
#include "scan/prefix_sum/kernel.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

constexpr Index kBlock = 1024;

// For `shuffle`: moves the lanes of a up, and fills in from b.
template <int Distance>
constexpr int raised(int lane) {
  return lane >= Distance ? lane - Distance : kLanes + kLanes - Distance + lane;
}
constexpr int last_lane(int /*lane*/) { return kLanes - 1; }

template <int Distance = 1>
TEGULA_INLINE F32 scan_lanes(F32 x) {
  if constexpr (Distance == kLanes) {
    return x;
  } else {
    return scan_lanes<2 * Distance>(x + simd::shuffle<raised<Distance>>(x, F32{}));
  }
}

double total_of(const RowStream x, Range block) {
  Packet sums{};
  for (Index col = block.begin; col < block.end; col += kPacketLength) {
    sums = map_packets([](F32 sum, F32 value) { return sum + value; }, sums, x.load(col));
  }
  for (Index vector = 1; vector < kPacketVectors; ++vector) sums[0] += sums[vector];
  return simd::sum(sums[0]);
}

// Also fetches the block that lies `ahead` elements further on.
void scan(const RowStream out, const RowStream x, Range block, double offset, Index ahead) {
  // What fp32 cannot hold of the offset starts the block's own sum, which is small enough to keep it.
  const auto high = static_cast<float>(offset);
  F32 carry = simd::broadcast(std::isfinite(high) ? static_cast<float>(offset - high) : 0);
  for (Index col = block.begin; col < block.end; col += kPacketLength) {
    x.prefetch(col + ahead);
    Packet packet = x.load(col);
    TEGULA_UNROLL for (F32& vector : packet) {
      const F32 sums = scan_lanes(vector);
      vector = sums + carry + high;
      carry += simd::shuffle<last_lane>(sums, sums);
    }
    out.store(col, packet);
  }
}

}  // namespace

void prefix_sum(const PrefixSumParams& params) {
  const Index length = params.x.sizes[0];
  if (length == 0) return;
  const RowStream x(params.x.matrix(), 0);
  const RowStream out(params.out.matrix(), 0);
  const auto block_at = [&](Index block) { return Range{block * kBlock, std::min(length, (block + 1) * kBlock)}; };

  const Index blocks = ceil_div(length, kBlock);
  const Index per_thread = std::max<Index>(l2_cache_bytes() / 4 / (kBlock * Index{sizeof(float)}), 1);
  const Index per_round = ceil_div(blocks, ceil_div(blocks, per_thread * thread_count()));
  Scratch scratch;
  // For each block of a round: its total, and then the sum of all before it.
  auto* sums = scratch.take<double>(per_round);
  double running = 0;
  // Round -1 only totals.
  for (Index first = -per_round; first < blocks; first += per_round) {
    for (Index slot = 0; first >= 0 && slot < std::min(per_round, blocks - first); ++slot) {
      running += std::exchange(sums[slot], running);
    }
    parallel_ranges(per_round, kElementsWorthATask / kBlock, [&](Range slots) {
      for (Index slot = slots.begin; slot < slots.end; ++slot) {
        const Index block = first + slot;
        if (block >= 0 && block < blocks) scan(out, x, block_at(block), sums[slot], per_round * kBlock);
        if (block + per_round < blocks) sums[slot] = total_of(x, block_at(block + per_round));
      }
    });
  }
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(prefix_sum);
