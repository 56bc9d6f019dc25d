#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/executor.h"
#include "sparse/csr_gather/checks.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

template <class Integer>
bool all_below(const TensorView& indices, Range some, Index bound) {
  // Unsigned, a negative index is larger than any other.
  using Unsigned = std::make_unsigned_t<Integer>;
  const auto last = static_cast<Unsigned>(std::min<Index>(bound - 1, std::numeric_limits<Integer>::max()));
  const auto* data = static_cast<const Unsigned*>(indices.data);
  const Index stride = indices.strides[0];
  // The top bit tells a negative index, or one that the subtraction takes below zero. Every set has vectors for this.
  Unsigned signs = 0;
  for (Index at = some.begin; at < some.end; ++at) signs |= data[at * stride] | (last - data[at * stride]);
  return static_cast<Integer>(signs) >= 0;
}

// Elements are copied as they are, and converted a vector at a time afterwards.
template <class Element, class Integer>
void gather(void* destination, const TensorView& x, const TensorView& indices, Range some) {
  const auto* source = static_cast<const Element*>(x.data);
  const Index source_stride = x.strides[0];
  const Index stride = indices.strides[0];
  const Integer* index = static_cast<const Integer*>(indices.data) + some.begin * stride;
  const Index count = some.size();
#pragma GCC unroll 8
  for (Index at = 0; at < count; ++at) {
    std::memcpy(static_cast<Element*>(destination) + at, source + index[at * stride] * source_stride, sizeof(Element));
  }
}

template <class Integer>
void check_and_gather(const CsrGatherParams& params) {
  const Index count = params.indices.sizes[0];
  const Index bound = params.x.sizes[0];
  std::atomic<bool> in_range{true};
  parallel_ranges(count, 4 * kElementsWorthATask, [&](Range some) {
    if (!all_below<Integer>(params.indices, some, bound)) in_range = false;
  });
  if (!in_range) check_indices(params);

  const auto gather_elements =
      params.x.dtype == DType::f32 ? gather<std::uint32_t, Integer> : gather<std::uint16_t, Integer>;
  parallel_ranges(count, kElementsWorthATask / 2, [&](Range task) {
    constexpr Index kBlock = 512;
    alignas(kCacheLine) std::array<std::uint32_t, kBlock> gathered;
    for (Index first = task.begin; first < task.end; first += kBlock) {
      const Range some{first, std::min(task.end, first + kBlock)};
      gather_elements(gathered.data(), params.x, params.indices, some);
      const RowStream factors({gathered.data(), params.x.dtype, 1, some.size()}, 0);
      const RowStream values(params.values.matrix().col_range(some), 0);
      const RowStream out(params.out.matrix().col_range(some), 0);
      for (Index col = 0; col < some.size(); col += kPacketLength) {
        values.prefetch(col + kBlock);
        out.store(col,
                  map_packets([](simd::F32 a, simd::F32 b) { return a * b; }, values.load(col), factors.load(col)));
      }
    }
  });
}

}  // namespace

void csr_gather(const CsrGatherParams& params) {
  (params.indices.dtype == DType::i32 ? check_and_gather<std::int32_t> : check_and_gather<std::int64_t>)(params);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(csr_gather);
