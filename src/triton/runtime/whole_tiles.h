#pragma once

// Tiles that can be used where they lie in a tensor. Inlined into a kernel, these fold to a few comparisons.

#include "triton/runtime/abi.h"

namespace tegula::triton {

// Null unless all lanes are active and evenly spaced. It then writes the strides, in elements.
[[gnu::always_inline]] inline Lease whole_tile(const Access& access, bool needs_dense_rows, Index* strides) {
  const Index bytes = bytes_of(access.type);
  if (access.pointers != nullptr || access.mask != nullptr) return {};
  if (needs_dense_rows && access.axes[access.rank - 1].stride != bytes) return {};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  Lease lease{reinterpret_cast<void*>(access.base), access.base, access.base + bytes};
  for (int place = 0; place < access.rank; ++place) {
    const Axis& axis = access.axes[place];
    if (axis.begin > 0 || axis.end < axis.size || (axis.stride & (bytes - 1)) != 0) return {};
    (axis.stride < 0 ? lease.begin : lease.end) += (axis.size - 1) * axis.stride;
    strides[place] = axis.stride >> __builtin_ctzll(bytes);
  }
  return lease;
}

// Null unless a store can be computed straight into its tensor, while `sources` are read.
[[gnu::always_inline]] inline void* whole_destination(const Access& access, const Lease* sources, int count,
                                                      Index* strides) {
  const Lease lease = whole_tile(access, true, strides);
  for (int each = 0; each < count; ++each) {
    if (sources[each].begin < lease.end && lease.begin < sources[each].end) return nullptr;
  }
  return lease.data;
}

}  // namespace tegula::triton
