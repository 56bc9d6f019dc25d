#pragma once

// Walks the lanes of an Access in runs. No address of an inactive lane is ever passed on.

#include <algorithm>

#include "triton/host/launch.h"

namespace tegula::triton {

inline char* pointer_to(Index address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline Range active_range(const Axis& axis) {
  const Index begin = std::clamp<Index>(axis.begin, 0, axis.size);
  return {begin, std::clamp(axis.end, begin, axis.size)};
}

// Calls function(Word{}) with an integer of the size of an element.
template <class Function>
void with_word(Scalar type, Function function) {
  switch (bytes_of(type)) {
    case 1: return function(std::uint8_t{});
    case 2: return function(std::uint16_t{});
    case 4: return function(std::uint32_t{});
    default: return function(std::uint64_t{});
  }
}

// Calls active(first lane, count, address, stride in bytes) and inactive(first lane, count), for all lanes in order.
template <class Active, class Inactive>
class Walk {
 public:
  Walk(const Access& access, Active active, Inactive inactive)
      : access_(access), bytes_(bytes_of(access.type)), active_(active), inactive_(inactive) {
    Index lanes = 1;
    for (int axis = 0; axis < access.rank; ++axis) lanes *= access.axes[axis].size;
    along(0, 0, lanes, access.base);
  }

 private:
  static constexpr Index kChunk = 16;

  void along(int place, Index first, Index lanes, Index address) {
    const Axis& axis = access_.axes[place];
    const auto [begin, end] = active_range(axis);
    const bool is_last = place + 1 == access_.rank;
    const Index inner = is_last ? 1 : lanes / axis.size;
    if (begin > 0) inactive_(first, begin * inner);
    if (!is_last) {
      for (Index index = begin; index < end; ++index)
        along(place + 1, first + index * inner, inner, address + index * axis.stride);
    } else if (access_.pointers != nullptr || access_.mask != nullptr) {
      for (Index index = begin; index < end; index += kChunk)
        chunk(first + index, std::min(kChunk, end - index), address + index * axis.stride, axis.stride);
    } else if (begin < end) {
      active_(first + begin, end - begin, address + begin * axis.stride, axis.stride);
    }
    if (end < axis.size) inactive_(first + end * inner, (axis.size - end) * inner);
  }

  // Computed addresses are mostly still side by side, such as the rows that an index picks.
  void chunk(Index first, Index count, Index address, Index stride) {
    const Index* pointers = access_.pointers == nullptr ? nullptr : access_.pointers + first;
    const std::int8_t* mask = access_.mask == nullptr ? nullptr : access_.mask + first;
    if (count == kChunk) {
      Index gaps = 0;
      std::int8_t is_all = 1, is_any = mask == nullptr ? 1 : 0;
      for (Index lane = 1; pointers != nullptr && lane < kChunk; ++lane)
        gaps |= pointers[lane] - pointers[lane - 1] - bytes_;
      for (Index lane = 0; mask != nullptr && lane < kChunk; ++lane) is_all &= mask[lane], is_any |= mask[lane];
      if (is_any == 0) return inactive_(first, kChunk);
      if (is_all != 0 && gaps == 0)
        return pointers != nullptr ? active_(first, kChunk, pointers[0], bytes_)
                                   : active_(first, kChunk, address, stride);
    }
    for (Index lane = 0; lane < count; ++lane) {
      if (mask != nullptr && mask[lane] == 0) {
        inactive_(first + lane, 1);
      } else {
        active_(first + lane, 1, pointers != nullptr ? pointers[lane] : address + lane * stride, 0);
      }
    }
  }

  const Access& access_;
  Index bytes_;
  Active active_;
  Inactive inactive_;
};

template <class Active>
void for_each_run(const Access& access, Active active) {
  const Walk walk(access, active, [](Index /*first*/, Index /*count*/) {});
}

// In a checked launch, throws unless every active lane is within a tensor.
void check_lanes(const Program& program, const Access& access, bool writes);

}  // namespace tegula::triton
