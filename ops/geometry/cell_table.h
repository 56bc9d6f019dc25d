#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "geometry/huge_pages.h"

namespace tegula::geometry {

// Numbers the occupied cells of a grid in order of first appearance. A cell's key is its place in the grid. Memory
// follows the cells that are occupied, so a grid may have up to 2^63 of them.
class CellTable {
 public:
  static constexpr std::int32_t kAbsent = -1;
  // The key of a place outside the grid, which is never numbered.
  static constexpr Index kNowhere = -1;
  // The most keys of one call. Each step is taken for all of them before the next, so their cache misses overlap.
  static constexpr Index kBatch = 256;

  // More slots for each cell shorten the search for an absent one.
  CellTable(Scratch& scratch, Index capacity, Index slots_per_cell = 2)
      : capacity_(capacity),
        mask_(std::bit_ceil<std::uint64_t>(slots_per_cell * capacity + 2) - 1),
        shift_(std::countl_zero(mask_)),
        slots_(take_large<std::int32_t>(scratch, mask_ + 1)),
        keys_(take_large<Index>(scratch, capacity + 2) + 1) {
    std::fill_n(slots_, mask_ + 1, kAbsent);
  }

  Index size() const { return size_; }
  // By number.
  std::span<const Index> keys() const { return {keys_, keys_ + size_}; }

  // Gives each key its number, or kAbsent.
  void find(const Index* keys, std::int32_t* numbers, Index count) const {
    for (Index at = 0; at < count; ++at) numbers[at] = slots_[home(keys[at])];
    std::array<std::int32_t, kBatch> possible;
    Index possible_count = 0;
    for (Index at = 0; at < count; ++at) {
      possible[possible_count] = static_cast<std::int32_t>(at);
      possible_count += numbers[at] != kAbsent ? 1 : 0;
    }
    Index collisions = 0;
    for (const Index at : std::span(possible).first(possible_count)) {
      possible[collisions] = static_cast<std::int32_t>(at);
      collisions += keys_[numbers[at]] != keys[at] ? 1 : 0;
    }
    for (const Index at : std::span(possible).first(collisions)) numbers[at] = search(keys[at]);
  }

  // Like `find`, but numbers the new cells while there is room.
  void insert(const Index* keys, std::int32_t* numbers, Index count) {
    std::array<std::uint64_t, kBatch> homes;
    for (Index at = 0; at < count; ++at) __builtin_prefetch(slots_ + (homes[at] = home(keys[at])));
    for (Index at = 0; at < count; ++at) __builtin_prefetch(keys_ + slots_[homes[at]]);
    // Whether a cell is new cannot be predicted, so only a collision takes a branch: a free slot matches any key.
    Index size = size_;
    for (Index at = 0; at < count; ++at) {
      const Index key = keys_[kAbsent] = keys_[size] = keys[at];
      std::uint64_t slot = homes[at];
      while (keys_[slots_[slot]] != key) slot = (slot + 1) & mask_;
      const bool is_new = (slots_[slot] == kAbsent) & (key != kNowhere) & (size < capacity_);
      numbers[at] = slots_[slot] += static_cast<std::int32_t>(is_new * (size - kAbsent));
      size += is_new;
    }
    size_ = size;
  }

  template <class Function>
  static void for_each_batch(Range all, Function function) {
    for (Index first = all.begin; first < all.end; first += kBatch) {
      function(Range{first, std::min(first + kBatch, all.end)});
    }
  }

 private:
  // One multiplication alone would crowd keys whose spacing is near a Fibonacci number.
  std::uint64_t home(Index key) const {
    constexpr std::uint64_t kGolden = 0x9e3779b97f4a7c15;
    const std::uint64_t mixed = static_cast<std::uint64_t>(key) * kGolden;
    return (mixed ^ mixed >> 32) * kGolden >> shift_;
  }

  std::int32_t search(Index key) const {
    std::uint64_t slot = home(key);
    while (slots_[slot] != kAbsent && keys_[slots_[slot]] != key) slot = (slot + 1) & mask_;
    return slots_[slot];
  }

  Index capacity_;
  Index size_ = 0;
  std::uint64_t mask_;
  int shift_;
  std::int32_t* slots_;
  Index* keys_;  // with a spare at each end
};

}  // namespace tegula::geometry
