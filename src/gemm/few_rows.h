#pragma once

// What the products with few rows share. They wait for memory, so they read b once, where it lies and in the order that
// it lies.

#include <algorithm>
#include <array>
#include <cstring>

#include "gemm/manifest.h"
#include "tile/micro_kernel.h"

namespace tegula::TEGULA_ISA {

inline constexpr Index kBytesWorthATask = Index{48} << 10;
// All of `a` is kept in the cache.
inline constexpr Index kMostRowsKept = 16;
inline constexpr Index kMostElementsKept = Index{1} << 18;
// Columns that a stream of dot products finishes at a time.
inline constexpr Index kDotBlock = 64;
// What the first-level cache holds while rows of b are added up.
inline constexpr Index kAxpySums = 4096;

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
  if (problem.b_is_packed) return "b is packed";
  if (problem.a.rows > kMostRowsKept) return "a has too many rows";
  if (problem.a.rows * problem.a.cols > kMostElementsKept) return "a is too large for the cache";
  if (problem.a.cols == 0) return "there is nothing to sum";
  return stride_that_must_be_one == 1 ? nullptr : "b has another layout";
}

// Of either method, apart from the sums that threads share when they split the depth.
inline Index few_rows_workspace(const gemm::Problem& problem) {
  const Index rows = std::min(problem.a.rows, kMostRowsKept);
  const Index padding = rows * 4 * Tile::kPadding;
  const Index sums = std::min<Index>(rows * problem.c.cols, 2 * kAxpySums) + rows * kStreams * kDotBlock + padding;
  return (std::min(rows * problem.a.cols, kMostElementsKept) + padding + sums + kAxpySums) * Index{sizeof(float)};
}

// For a single product. The first of each pair says that the method both can and should compute it.
bool suits_dots(const gemm::Problem& problem);
void multiply_by_dots(const gemm::Problem& problem);
bool suits_axpy(const gemm::Problem& problem);
void multiply_by_axpy(const gemm::Problem& problem);

}  // namespace tegula::TEGULA_ISA
