#pragma once

// The simulator computes with addresses as integers, because most are offsets, and any may be wild.

#include <cstddef>

#include "core/index.h"

namespace tegula::ascend {

template <class T = std::byte>
T* pointer_to(Index address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}
inline Index address_of(const volatile void* pointer) { return reinterpret_cast<Index>(pointer); }

constexpr bool contains(Range outer, Range inner) { return inner.begin >= outer.begin && inner.end <= outer.end; }
constexpr bool overlap(Range one, Range other) { return one.begin < other.end && other.begin < one.end; }

}  // namespace tegula::ascend
