// A few int8 rows times an int8 b whose columns are contiguous, as a linear layer's weight lies.

#include <algorithm>
#include <array>

#include "gemm/epilogue.h"
#include "gemm/few_rows.h"
#include "gemm/integers.h"
#include "gemm/scheduler.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Instance;
using gemm::Problem;
using simd::kLanes;
using simd::U32;

constexpr int kDotRows = simd::kRegisters == 32 ? 4 : 2;

// Dot products of rows of words with a row of `columns` from each stream. Here it is b that is shifted, so each result
// is in excess by a number that depends only on its row of `a`. That lies in the word before the row.
template <class Format, int Rows>
void dot_kernel(const Tile sums, const Tile a, const MatrixView columns, Index first, Index spacing) {
  constexpr Index kSpan = Index{Format::kRun} * kLanes;
  std::array<Index, kStreams> indices;
  std::array<const std::byte*, kStreams> streams;
  for (Index stream = 0; stream < kStreams; ++stream) {
    indices[stream] = std::min(first + stream * spacing, columns.rows - 1);
    streams[stream] = static_cast<const std::byte*>(columns.data) + indices[stream] * columns.row_stride;
  }

  Sums<U32, Rows, kStreams> partial{};
  const auto accumulate = [&](const float* words, auto read) __attribute__((always_inline)) {
    TEGULA_UNROLL for (Index stream = 0; stream < kStreams; ++stream) {
      const U32 b = read(stream) ^ Format::kShift;
      TEGULA_UNROLL for (Index row = 0; row < Rows; ++row) {
        partial[row][stream] = Format::multiply_add(b, simd::load<U32>(words + row * a.stride), partial[row][stream]);
      }
    }
  };
  Index k = 0;
  const float* words = a.data;
  for (; k + kSpan <= columns.cols; k += kSpan, words += kLanes) {
    if (k % kCacheLine == 0) {
      TEGULA_UNROLL for (const std::byte* stream : streams) simd::prefetch(stream, k + kBytesAhead);
    }
    accumulate(words, [&](Index stream) { return Format::widen(streams[stream] + k); });
  }
  if (k < columns.cols) {
    std::array<U32, kStreams> tails;
    for (Index stream = 0; stream < kStreams; ++stream)
      tails[stream] = words_along<Format>(columns, indices[stream], k);
    accumulate(words, [&](Index stream) { return tails[stream]; });
  }

  TEGULA_UNROLL for (Index row = 0; row < Rows; ++row) {
    const auto excess = simd::load<std::uint32_t>(a[row] - 1);
    TEGULA_UNROLL for (Index stream = 0; stream < kStreams; ++stream) {
      simd::store(sums[row] + first + stream * spacing, simd::sum(partial[row][stream]) - excess);
    }
  }
}

template <class Format>
Tile arrange_rows(Scratch& scratch, const MatrixView& a) {
  const Index count = round_up(ceil_div(a.cols, Format::kRun), kLanes);
  const Tile words =
      Tile::uninitialised(scratch, a.rows, Tile::kPadding + count).col_range({Tile::kPadding, Tile::kPadding + count});
  for (Index row = 0; row < a.rows; ++row) {
    U32 excess{};
    for (Index word = 0; word < count; word += kLanes) {
      const U32 vector = words_along<Format>(a, row, word * Format::kRun);
      simd::store(words[row] + word, vector);
      if constexpr (Format::kShift != 0) excess = add_excess<Format>(vector, excess);
    }
    simd::store(words[row] - 1, simd::sum(excess));
  }
  return words;
}

template <class Format>
void multiply_block(const Problem& problem, Range rows, Range cols) {
  static constexpr auto kByRows = []<int... Row>(std::integer_sequence<int, Row...>) {
    return std::array{dot_kernel<Format, Row + 1>...};
  }(std::make_integer_sequence<int, kDotRows>{});

  const MatrixView columns = problem.b.col_range(cols).transposed();
  const Index spacing = ceil_div(cols.size(), kStreams);
  Scratch scratch;
  const Tile a = arrange_rows<Format>(scratch, problem.a.row_range(rows));
  const Tile sums = Tile::uninitialised(scratch, a.rows, cols.size());
  for (Index first = 0; first < spacing; ++first) {
    for (Index row = 0, height = 0; row < a.rows; row += height) {
      height = next_height(a.rows - row, kDotRows);
      kByRows[height - 1](sums.row_range({row, row + height}), a.row_range({row, row + height}), columns, first,
                          spacing);
    }
  }
  finish_integers(problem, sums, rows.begin, cols.begin);
}

const char* refusal(const Instance& instance, const Problem& problem) {
  if (problem.a.rows > instance.block.m) return "a has too many rows";
  if (problem.a.cols > kDeepestNarrowSum) return "the sums may need more than 32 bits";
  if (problem.a.rows * problem.a.cols > 2 * kMostElementsKept) return "a is too large for the cache";
  return problem.b.row_stride == 1 ? nullptr : "b has another layout";
}

// Each result costs a sum across a vector, which short columns do not repay.
bool suits(const Instance& /*instance*/, const Problem& problem) {
  return problem.a.rows <= std::min(problem.a.cols / 64, kMostRowsKept);
}

Index workspace(const Instance& instance, const Problem& problem) {
  const Index words = ceil_div(problem.a.cols, 2) + 2 * Tile::kPadding + instance.block.n;
  return problem.a.rows * words * Index{sizeof(float)} + epilogue_workspace(instance.block.m, instance.block.n);
}

void run(const Instance& instance, const Problem& problem) {
  const gemm::Tiling tiling{instance.block.m, instance.block.n, instance.block.m, Tile::kPadding, false};
  const auto multiply = with_integer_format([]<class Format>(Format) { return &multiply_block<Format>; });
  gemm::for_each_block(problem, tiling,
                       [&](const Problem& item, Range rows, Range cols) { multiply(item, rows, cols); });
}

}  // namespace

extern constinit const gemm::Family few_rows_quant_matmul = {
    "few_rows_quant_matmul", gemm::Slicing::none, refusal, suits, workspace, run};

}  // namespace tegula::TEGULA_ISA
