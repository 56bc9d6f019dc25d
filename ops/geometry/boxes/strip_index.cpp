#include "geometry/boxes/strip_index.h"

#include <limits>

namespace tegula::geometry {

StripIndex::StripIndex(Scratch& scratch, std::span<const Box> boxes)
    : words_(ceil_div(std::ssize(boxes), kWordBits)), bits_(scratch.take<Word>(4 * kStrips * words_)) {
  std::fill_n(bits_, 4 * kStrips * words_, 0);
  for (int axis = 0; axis < 2; ++axis) {
    double low = std::numeric_limits<double>::infinity();
    double high = -low;
    for (const Box& box : boxes) {
      if (box.is_empty()) continue;
      low = std::min(low, box.centre[axis]);
      high = std::max(high, box.centre[axis]);
    }
    if (high > low) {
      origin_[axis] = low;
      scale_[axis] = kStrips / (high - low);
    }

    for (Index number = 0; number < std::ssize(boxes); ++number) {
      const Box& box = boxes[number];
      if (box.is_empty()) continue;
      const Word bit = Word{1} << number % kWordBits;
      begun(axis, strip_of(axis, box.centre[axis] - box.reach()[axis]))[number / kWordBits] |= bit;
      unended(axis, strip_of(axis, box.centre[axis] + box.reach()[axis]))[number / kWordBits] |= bit;
    }
    Word* const from_first = begun(axis, 0);
    Word* const from_last = unended(axis, 0);
    const Index count = (kStrips - 1) * words_;
    for (Index word = 0; word < count; ++word) from_first[word + words_] |= from_first[word];
    for (Index word = count - 1; word >= 0; --word) from_last[word] |= from_last[word + words_];
  }
}

}  // namespace tegula::geometry
