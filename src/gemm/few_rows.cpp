// Products with so few rows that they wait for memory. b is read once, where it lies and in the order that it lies.

#include <algorithm>
#include <array>
#include <cstring>

#include "core/executor.h"
#include "gemm/epilogue.h"
#include "gemm/instances.h"
#include "gemm/panel.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Problem;
using simd::F32;
using simd::kLanes;

constexpr Index kBytesWorthATask = Index{48} << 10;

// Each column of b is a stream for the memory system, and several in flight are faster than one.
constexpr int kDotCols = 4;
constexpr int kDotRows = simd::kRegisters == 32 ? 4 : 3;
constexpr Index kDotBlock = 256;

// Dot products of Rows rows of `a` with kDotCols columns of b. `a` is padded with zeros, and arranged as Format
// decodes.
template <class Format, int Rows>
void dot_kernel(const Tile& sums, const Tile& a, const MatrixView& b) {
  constexpr Index kStep = Format::kVectorBytes;
  const Index bytes = b.rows * size_of(b.dtype);
  const Index next_group = kDotCols * b.col_stride * size_of(b.dtype);
  std::array<const std::byte*, kDotCols> columns;
  for (Index col = 0; col < kDotCols; ++col) {
    columns[col] = static_cast<const std::byte*>(b.at(0, std::min(col, b.cols - 1)));
  }

  std::array<std::array<F32, kDotCols>, Rows> partial{};
  const float* words = a.data;
  const auto accumulate = [&, stride = a.stride](Index offset) __attribute__((always_inline)) {
    TEGULA_UNROLL for (int part = 0; part < Format::kParts; ++part, words += kLanes) {
      TEGULA_UNROLL for (int col = 0; col < kDotCols; ++col) {
        const F32 weights = Format::decode(columns[col] + offset, part);
        TEGULA_UNROLL for (int row = 0; row < Rows; ++row) {
          partial[row][col] = Format::multiply_add(simd::load(words + row * stride), weights, partial[row][col]);
        }
      }
    }
  };

  Index offset = 0;
  for (; offset + kStep <= bytes; offset += kStep) {
    TEGULA_UNROLL for (int col = 0; col < kDotCols; ++col) simd::prefetch(columns[col], offset + next_group);
    accumulate(offset);
  }
  if (offset < bytes) {
    std::array<std::array<std::byte, kStep>, kDotCols> tails{};
    for (int col = 0; col < kDotCols; ++col) {
      std::memcpy(tails[col].data(), columns[col] + offset, bytes - offset);
      columns[col] = tails[col].data();
    }
    accumulate(0);
  }
  TEGULA_UNROLL for (int row = 0; row < Rows; ++row) {
    TEGULA_UNROLL for (int col = 0; col < kDotCols; ++col) sums[row][col] = simd::sum(partial[row][col]);
  }
}

template <int Part>
constexpr int every_other(int lane) {
  return 2 * lane + Part;
}

template <class Format>
Tile arrange_rows(Scratch& scratch, const MatrixView& a) {
  if constexpr (Format::kRun > Format::kParts) {
    const Tile pairs = Tile::zeros(scratch, a.rows, ceil_div(a.cols, 2));
    for (Index row = 0; row < a.rows; ++row) std::memcpy(pairs[row], a.at(row, 0), a.cols * size_of(a.dtype));
    return pairs;
  }
  const Tile rows = Tile::zeros(scratch, a.rows, round_up(a.cols, Index{Format::kParts} * kLanes));
  load_tile(rows, a);
  if constexpr (Format::kParts == 2) {
    for (float* two = rows.data; two < rows[rows.rows]; two += Index{2} * kLanes) {
      const F32 first = simd::load(two);
      const F32 second = simd::load(two + kLanes);
      simd::store(two, simd::shuffle<every_other<0>>(first, second));
      simd::store(two + kLanes, simd::shuffle<every_other<1>>(first, second));
    }
  }
  return rows;
}

template <class Format>
void run_dot_as(const Problem& problem) {
  static constexpr auto kByRows = []<int... Row>(std::integer_sequence<int, Row...>) {
    return std::array{dot_kernel<Format, Row + 1>...};
  }(std::make_integer_sequence<int, kDotRows>{});

  const MatrixView& b = problem.b;
  const Index group_bytes = kDotCols * b.rows * size_of(b.dtype);
  parallel_ranges(ceil_div(b.cols, kDotCols), kBytesWorthATask / group_bytes, [&](Range groups) {
    Scratch scratch;
    const Tile a = arrange_rows<Format>(scratch, problem.a);
    const Tile sums = Tile::zeros(scratch, a.rows, kDotBlock);
    const Index end = std::min(b.cols, groups.end * kDotCols);
    for (Index first = groups.begin * kDotCols; first < end; first += kDotBlock) {
      const Index width = std::min(kDotBlock, end - first);
      for (Index col = 0; col < width; col += kDotCols) {
        const MatrixView group = b.block(0, first + col, b.rows, std::min<Index>(kDotCols, width - col));
        for (Index row = 0, height = 0; row < a.rows; row += height) {
          height = next_height(a.rows - row, kDotRows);
          const Tile destination{sums[row] + col, height, kDotCols, sums.stride};
          kByRows[height - 1](destination, a.row_range({row, row + height}), group);
        }
      }
      finish_block(problem, sums.corner(a.rows, width), 0, first);
    }
  });
}

void run_dot(const Problem& problem) {
  if (problem.b.dtype == DType::f32) return run_dot_as<F32Format>(problem);
  if (problem.b.dtype == DType::f16) return run_dot_as<F16Format>(problem);
#ifdef TEGULA_HAS_BF16
  if (problem.a.dtype == DType::bf16 && problem.a.col_stride == 1) return run_dot_as<Bf16DotFormat>(problem);
#endif
  run_dot_as<Bf16Format>(problem);
}

// Adds a few long rows of b at a time to sums that stay in the first-level cache.
void run_axpy(const Problem& problem) {
  constexpr Index kDepth = 8;
  constexpr Index kMostCols = 1024;
  const MatrixView& b = problem.b;
  const Index threads = std::clamp<Index>(b.rows * b.cols * size_of(b.dtype) / kBytesWorthATask, 1, thread_count());
  const Index tasks = round_up(ceil_div(b.cols, kMostCols), threads);
  parallel_for(tasks, [&](Index task) {
    const Range cols = share(b.cols, tasks, task, kPanelWidth);
    if (cols.size() <= 0) return;
    Scratch scratch;
    const Tile a = Tile::uninitialised(scratch, problem.a.rows, problem.a.cols);
    const Tile sums = Tile::zeros(scratch, a.rows, cols.size());
    const Tile staged = Tile::zeros(scratch, kDepth, cols.size());
    const bool in_place = b.dtype == DType::f32 && cols.size() % kLanes == 0;
    load_tile(a, problem.a);
    for (Index k = 0; k < b.rows; k += kDepth) {
      const MatrixView rows = b.block(k, cols.begin, std::min(kDepth, b.rows - k), cols.size());
      if (!in_place) load_tile(staged, rows);
      const Tile weights =
          in_place ? Tile{static_cast<float*>(rows.data), rows.rows, rows.cols, rows.row_stride} : staged;
      multiply_tiles(sums, MatrixView(a).col_range({k, k + rows.rows}), weights, tile::Update::add);
    }
    finish_block(problem, sums, 0, cols.begin);
  });
}

// Both keep all of `a` in the cache.
constexpr Index kMostRowsKept = 16;

const char* refusal(const Problem& problem, Index stride_that_must_be_one) {
  if (problem.b_is_packed) return "b is packed";
  if (problem.a.rows > kMostRowsKept) return "a has too many rows";
  if (problem.a.cols == 0) return "there is nothing to sum";
  return stride_that_must_be_one == 1 ? nullptr : "b has another layout";
}

}  // namespace

constinit const gemm::Instance few_rows_dot = {
    "few_rows_dot",
    [](const Problem& problem) { return refusal(problem, problem.b.row_stride); },
    [](const Problem& problem) { return problem.a.rows <= 2 * Index{kDotRows}; },
    run_dot,
};

constinit const gemm::Instance few_rows_axpy = {
    "few_rows_axpy",
    [](const Problem& problem) { return refusal(problem, problem.b.col_stride); },
    [](const Problem& problem) { return problem.a.rows <= most_rows(kMostVectors); },
    run_axpy,
};

}  // namespace tegula::TEGULA_ISA
