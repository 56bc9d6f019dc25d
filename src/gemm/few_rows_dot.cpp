// A few rows times a b whose columns are contiguous, as a linear layer's weight lies.

#include <algorithm>
#include <array>
#include <cstring>

#include "core/executor.h"
#include "gemm/epilogue.h"
#include "gemm/few_rows.h"
#include "gemm/scheduler.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Instance;
using gemm::Problem;
using simd::F32;
using simd::kLanes;

constexpr int kDotRows = simd::kRegisters == 32 ? 4 : 3;
using Columns = std::array<const std::byte*, kStreams>;

// Dot products of Rows rows of `a` with a column from each stream, whose results go kDotBlock apart. `a` is padded with
// zeros, and arranged as Format decodes.
template <class Format, int Rows>
void dot_kernel(const Tile sums, const Tile a, Columns columns, Index bytes) {
  constexpr Index kStep = Format::kVectorBytes;
  std::array<std::array<F32, kStreams>, Rows> partial{};
  const float* words = a.data;
  const auto accumulate = [&, stride = a.stride](Index offset) __attribute__((always_inline)) {
    TEGULA_UNROLL for (int part = 0; part < Format::kParts; ++part, words += kLanes) {
      TEGULA_UNROLL for (int col = 0; col < kStreams; ++col) {
        const F32 weights = Format::decode(columns[col] + offset, part);
        TEGULA_UNROLL for (int row = 0; row < Rows; ++row) {
          partial[row][col] = Format::multiply_add(simd::load(words + row * stride), weights, partial[row][col]);
        }
      }
    }
  };

  Index offset = 0;
  for (; offset + kStep <= bytes; offset += kStep) {
    TEGULA_UNROLL for (const std::byte* column : columns) simd::prefetch(column, offset + kBytesAhead);
    accumulate(offset);
  }
  if (offset < bytes) {
    const Tails<Format, kStreams> tails(columns, offset, bytes);
    accumulate(0);
  }
  TEGULA_UNROLL for (int row = 0; row < Rows; ++row) {
    TEGULA_UNROLL for (int col = 0; col < kStreams; ++col) sums[row][col * kDotBlock] = simd::sum(partial[row][col]);
  }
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
  for (Index row = 0; row < rows.rows && Format::kParts == 2; ++row)
    reorder_pairs<simd::unzipped<0>, simd::unzipped<1>>(rows[row], rows.cols);
  return rows;
}

template <class Format>
void run_dot_as(const Problem& problem) {
  static constexpr auto kByRows = []<int... Row>(std::integer_sequence<int, Row...>) {
    return std::array{dot_kernel<Format, Row + 1>...};
  }(std::make_integer_sequence<int, kDotRows>{});

  const MatrixView& b = problem.b;
  const Index bytes = b.rows * size_of(b.dtype);
  // Many tasks, so that no thread waits long for the last one, but each long enough for its streams to get going.
  constexpr Index kTaskBytes = Index{256} << 10;
  const Index threads = std::clamp<Index>(b.cols * bytes / kBytesWorthATask, 1, thread_count());
  const Index tasks = threads * std::clamp<Index>(b.cols * bytes / (threads * kTaskBytes), 1, 16);
  parallel_for(tasks, [&](Index number) {
    const Range task = share(b.cols, tasks, number, kStreams);
    if (task.size() <= 0) return;
    Scratch scratch;
    const Tile a = arrange_rows<Format>(scratch, problem.a);
    const Tile sums = Tile::zeros(scratch, a.rows, kStreams * kDotBlock);
    const Index length = ceil_div(task.size(), kStreams);
    for (Index first = 0; first < length; first += kDotBlock) {
      const Index width = std::min(kDotBlock, length - first);
      for (Index col = 0; col < width; ++col) {
        Columns columns;
        for (Index stream = 0; stream < kStreams; ++stream) {
          const Index index = std::min(task.begin + stream * length + first + col, task.end - 1);
          columns[stream] = static_cast<const std::byte*>(b.at(0, index));
        }
        for (Index row = 0, height = 0; row < a.rows; row += height) {
          height = next_height(a.rows - row, kDotRows);
          kByRows[height - 1]({sums[row] + col, height, 0, sums.stride}, a.row_range({row, row + height}), columns,
                              bytes);
        }
      }
      for (Index stream = 0; stream < kStreams; ++stream) {
        const Index col = task.begin + stream * length + first;
        const Index count = std::min(width, task.end - col);
        if (count > 0) finish_block(problem, sums.col_range({stream * kDotBlock, stream * kDotBlock + count}), 0, col);
      }
    }
  });
}

const char* dot_refusal(const Problem& problem) { return few_rows_refusal(problem, problem.b.row_stride); }

const char* refusal(const Instance& instance, const Problem& problem) {
  return problem.b_is_packed ? "b is packed" : dot_refusal(oriented(instance, problem));
}

// The blocked loops would leave most lanes idle, which a long depth makes worse than summing across them.
bool suits(const Instance& instance, const Problem& problem) {
  const bool is_long = problem.a.cols >= 512 && problem.b.row_stride == 1;
  return suits_dots(oriented(instance, problem)) &&
         (!instance.is_transposed || problem.c.cols <= (is_long ? kLanes / 2 : 2));
}

Index workspace(const Instance& instance, const Problem& problem) {
  return few_rows_workspace(oriented(instance, problem));
}

void run(const Instance& instance, const Problem& problem) {
  gemm::for_each_item(problem, [&](const Problem& item) { multiply_by_dots(oriented(instance, item)); });
}

}  // namespace

// Each result costs a sum across a vector, which short columns do not repay.
bool suits_dots(const Problem& problem) {
  // The blocked loops widen b between their products, and fetch it in bursts.
  const Index passes = problem.b.dtype == DType::f32 ? 2 : (kHasFewFillBuffers ? 4 : 3);
  return problem.a.rows <= passes * kDotRows && problem.a.cols >= (problem.a.rows <= kDotRows ? 16 : 64) &&
         dot_refusal(problem) == nullptr;
}

void multiply_by_dots(const Problem& problem) {
  if (problem.b.dtype == DType::f32) return run_dot_as<F32Format>(problem);
  if (problem.b.dtype == DType::f16) return run_dot_as<F16Format>(problem);
#ifdef TEGULA_HAS_BF16
  if (problem.a.dtype == DType::bf16 && problem.a.col_stride == 1) return run_dot_as<Bf16DotFormat>(problem);
#endif
  run_dot_as<Bf16Format>(problem);
}

extern constinit const gemm::Family few_rows_dot = {"few_rows_dot", gemm::Slicing::none, refusal,
                                                    suits,          workspace,           run};

}  // namespace tegula::TEGULA_ISA
