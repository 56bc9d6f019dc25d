#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "geometry/boxes/box.h"

namespace tegula::geometry {

// Finds the boxes that may meet a rectangle, 64 at a time. The plane is cut into strips along x and along y, and each
// strip has two sets of bits: the boxes that have begun by it, and those that have not yet ended.
class StripIndex {
 public:
  StripIndex(Scratch& scratch, std::span<const Box> boxes);

  // Calls `visit` with each candidate's number, in order from `first` on, while it returns true. None is empty.
  template <class Visit>
  void for_each_near(const Vector& centre, const Vector& reach, Index first, Visit visit) const {
    const Word* x_begun = begun(0, strip_of(0, centre[0] + reach[0]));
    const Word* y_begun = begun(1, strip_of(1, centre[1] + reach[1]));
    const Word* x_unended = unended(0, strip_of(0, centre[0] - reach[0]));
    const Word* y_unended = unended(1, strip_of(1, centre[1] - reach[1]));
    Word wanted = ~Word{0} << first % kWordBits;
    for (Index word = first / kWordBits; word < words_; ++word, wanted = ~Word{0}) {
      Word left = wanted & x_begun[word] & y_begun[word] & x_unended[word] & y_unended[word];
      for (; left != 0; left &= left - 1) {
        if (!visit(word * kWordBits + std::countr_zero(left))) return;
      }
    }
  }

 private:
  using Word = std::uint64_t;
  static constexpr Index kWordBits = 64;
  static constexpr Index kStrips = 128;

  // The outer strips are endless, and the first takes NaN.
  Index strip_of(int axis, double place) const {
    return static_cast<Index>(std::min(std::max(0.0, (place - origin_[axis]) * scale_[axis]), kStrips - 1.0));
  }
  Word* begun(Index axis, Index strip) const { return bits_ + (axis * kStrips + strip) * words_; }
  Word* unended(Index axis, Index strip) const { return begun(2 + axis, strip); }

  Index words_;
  Word* bits_;
  Vector origin_{};
  Vector scale_{};
};

}  // namespace tegula::geometry
