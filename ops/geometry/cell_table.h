#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "core/scratch.h"

namespace tegula::geometry {

// Numbers the occupied cells of a grid in order of first appearance. A cell's key is its place in the grid. Memory
// follows the cells that are occupied, so a grid may have up to 2^63 of them.
class CellTable {
 public:
  static constexpr std::int32_t kAbsent = -1;

  // More slots for each cell shorten the search for an absent one.
  CellTable(Scratch& scratch, Index capacity, Index slots_per_cell = 2)
      : capacity_(capacity),
        mask_(std::bit_ceil<std::uint64_t>(slots_per_cell * capacity + 2) - 1),
        shift_(std::countl_zero(mask_)),
        slots_(scratch.take<std::int32_t>(mask_ + 1)),
        keys_(scratch.take<Index>(capacity)) {
    std::fill_n(slots_, mask_ + 1, kAbsent);
  }

  Index size() const { return size_; }
  // By number.
  std::span<const Index> keys() const { return {keys_, keys_ + size_}; }

  void prefetch(Index key) const { __builtin_prefetch(slots_ + home(key)); }
  std::int32_t find(Index key) const { return slot_of(key); }

  // Returns the cell's number, which is kAbsent for a new cell once the table is full.
  std::int32_t insert(Index key) {
    std::int32_t& number = slot_of(key);
    if (number == kAbsent && size_ < capacity_) {
      keys_[size_] = key;
      number = static_cast<std::int32_t>(size_++);
    }
    return number;
  }

 private:
  // One multiplication alone would crowd keys whose spacing is near a Fibonacci number.
  std::uint64_t home(Index key) const {
    constexpr std::uint64_t kGolden = 0x9e3779b97f4a7c15;
    const std::uint64_t mixed = static_cast<std::uint64_t>(key) * kGolden;
    return (mixed ^ mixed >> 32) * kGolden >> shift_;
  }

  std::int32_t& slot_of(Index key) const {
    std::uint64_t slot = home(key);
    while (slots_[slot] != kAbsent && keys_[slots_[slot]] != key) slot = (slot + 1) & mask_;
    return slots_[slot];
  }

  Index capacity_;
  Index size_ = 0;
  std::uint64_t mask_;
  int shift_;
  std::int32_t* slots_;
  Index* keys_;
};

}  // namespace tegula::geometry
