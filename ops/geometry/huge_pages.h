#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "core/scratch.h"

namespace tegula::geometry {

// Large blocks come fresh from the system at every call. In small pages, touching them first and then visiting them in
// random order cost more than the work does. This is only advice, which the system may ignore.
inline void prefer_huge_pages(void* memory, Index bytes) {
  constexpr Index kHugePage = Index{2} << 20;
  const auto skipped = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(memory) % kHugePage);
  const Index length = (bytes - skipped) / kHugePage * kHugePage;
  if (length > 0) madvise(static_cast<std::byte*>(memory) + skipped, length, MADV_HUGEPAGE);
}

// For scratch memory that grows with the cloud.
template <class T>
T* take_large(Scratch& scratch, Index count) {
  T* memory = scratch.take<T>(count);
  prefer_huge_pages(memory, count * Index{sizeof(T)});
  return memory;
}

}  // namespace tegula::geometry
