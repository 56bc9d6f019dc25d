#pragma once

// What the products with few rows share. They wait for memory, so they read b once, where it lies and in the order that
// it lies.

#include <array>
#include <cstring>

#include "gemm/gemm.h"
#include "tile/micro_kernel.h"

namespace tegula::TEGULA_ISA {

inline constexpr Index kBytesWorthATask = Index{48} << 10;

// One core reads fastest from a few sequential streams that lie far apart, each prefetched a little way ahead.
// Neighbouring short rows are a third slower: streams that share a page mislead the hardware's prefetcher.
inline constexpr int kStreams = 4;
inline constexpr Index kBytesAhead = 1536;

// Points each stream at a copy of its last, partial vector, padded with zeros, for as long as this lives.
template <class Format, int Streams>
class Tails {
 public:
  Tails(std::array<const std::byte*, Streams>& streams, Index offset, Index end) {
    for (int stream = 0; stream < Streams; ++stream) {
      std::memcpy(copies_[stream].data(), streams[stream] + offset, end - offset);
      streams[stream] = copies_[stream].data();
    }
  }

 private:
  std::array<std::array<std::byte, Format::kVectorBytes>, Streams> copies_{};
};

// Shuffles each pair of vectors in a row, to or from the order in which Bf16Format decodes.
template <auto First, auto Second>
void reorder_pairs(float* row, Index length) {
  for (Index col = 0; col < length; col += Index{2} * simd::kLanes) {
    const simd::F32 low = simd::load(row + col);
    const simd::F32 high = simd::load(row + col + simd::kLanes);
    simd::store(row + col, simd::shuffle<First>(low, high));
    simd::store(row + col + simd::kLanes, simd::shuffle<Second>(low, high));
  }
}

inline const char* few_rows_refusal(const gemm::Problem& problem, Index stride_that_must_be_one) {
  // All of `a` is kept in the cache.
  constexpr Index kMostRowsKept = 16;
  if (problem.b_is_packed) return "b is packed";
  if (problem.a.rows > kMostRowsKept) return "a has too many rows";
  if (problem.a.cols == 0) return "there is nothing to sum";
  return stride_that_must_be_one == 1 ? nullptr : "b has another layout";
}

}  // namespace tegula::TEGULA_ISA
