#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/order_key.h"
#include "core/portable.h"
#include "core/scratch.h"
#include "scan/order/lines.h"

namespace tegula::portable {
namespace {

using Key = OrderKey;

Key* keys_of(const Line& line, Scratch& scratch) {
  Key* keys = scratch.take<Key>(line.length);
  std::transform(line.values, line.values + line.length, keys, [](float value) { return order_key(value); });
  return keys;
}

void report(const Line& line, Index index) {
  line.values[0] = line.values[index];
  *line.index = index;
}

struct Selection {
  Key key;
  Index equal_before;
};

// Quickselect with no branch that depends on a key. Counting says which side of the pivot holds the rank, and only
// that side is copied. `work` has room for `count` keys.
Selection select(const Key* keys, Key* work, Index count, Index rank) {
  for (int rounds = 4 * std::bit_width(static_cast<std::uint64_t>(count));; --rounds, keys = work) {
    const Key a = keys[count / 4], b = keys[count / 2], c = keys[count - 1 - count / 4];
    Key pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
    if (rounds == 0) {
      // The pivots have been bad for too long.
      std::nth_element(work, work + rank, work + count);
      pivot = work[rank];
    }
    Index below = 0, above = 0;
    // Narrow counters fill vectors better.
    for (Index first = 0; first < count; first += 1 << 30) {
      std::int32_t less = 0, more = 0;
      for (Index at = first; at < std::min(count, first + (1 << 30)); ++at) {
        less += keys[at] < pivot;
        more += keys[at] > pivot;
      }
      below += less;
      above += more;
    }
    if (rank >= below && rank < count - above) return {pivot, rank - below};

    // Flipping every bit reverses the order, so one loop keeps either side.
    const Key flip = rank < below ? 0 : -1;
    if (rank >= below) rank -= count - above;
    Index kept = 0;
#pragma GCC unroll 4
    for (Index at = 0; at < count; ++at) {
      const Key key = keys[at];
      work[kept] = key;
      kept += (key ^ flip) < (pivot ^ flip);
    }
    count = kept;
  }
}

}  // namespace

void select_by_rank(const LineParams& params) {
  for_each_line(params, [&](const Line& line) {
    Scratch scratch;
    const Key* keys = keys_of(line, scratch);
    auto [key, equal_before] = select(keys, scratch.take<Key>(line.length), line.length, params.rank);
    const Key* found = std::find(keys, keys + line.length, key);
    for (; equal_before > 0; --equal_before) found = std::find(found + 1, keys + line.length, key);
    report(line, found - keys);
  });
}

// Counts in a hash table, where a sort would take n log n steps.
void most_frequent(const LineParams& params) {
  for_each_line(params, [](const Line line) {
    Scratch scratch;
    const Key* keys = keys_of(line, scratch);
    // A sparse table has few collisions, each of which is a mispredicted branch. A large one must stay smaller.
    const int bits = std::bit_width(static_cast<std::uint64_t>(line.length - 1)) + (line.length <= 8192 ? 3 : 1);
    const Index slots = Index{1} << bits;
    Key* stored = scratch.take<Key>(slots);
    auto* counts = scratch.take<Index>(slots);
    std::fill_n(stored, slots, kNoOrderKey);

    Index best = 0, most = 0;
    for (Index at = 0; at < line.length; ++at) {
      const Key key = keys[at];
      auto slot =
          static_cast<Index>(static_cast<std::uint32_t>(key) * std::uint64_t{0x9e3779b97f4a7c15} >> (64 - bits));
      while ((stored[slot] != key) & (stored[slot] != kNoOrderKey)) slot = (slot + 1) & (slots - 1);
      const Index count = counts[slot] = (counts[slot] & -Index{stored[slot] == key}) + 1;
      stored[slot] = key;
      if (count > most - Index{key < keys[best]}) {
        best = at;
        most = count;
      }
    }
    report(line, best);
  });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(select_by_rank);
TEGULA_PORTABLE_KERNEL(most_frequent);
