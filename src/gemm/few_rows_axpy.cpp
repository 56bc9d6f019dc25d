// A few rows times a b whose rows are contiguous, as GPT-2's weights lie.

#include <algorithm>
#include <array>
#include <numeric>

#include "core/executor.h"
#include "gemm/epilogue.h"
#include "gemm/few_rows.h"
#include "gemm/recipe.h"
#include "gemm/scheduler.h"
#include "tile/routines.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Instance;
using gemm::Problem;
using simd::F32;
using simd::kLanes;

// Columns are cut at multiples of the widest step.
constexpr Index kColumnUnit = 2 * Tile::kPadding;

// sums += a * b for Streams rows of b, `spacing` apart from row k on.
template <class Format, int Streams>
void add_scaled_rows(const Tile sums, const Tile a, const MatrixView b, Index k, Index spacing) {
  constexpr Index kWidth = Index{Format::kRun} * kLanes;
  const Index size = size_of(b.dtype);
  const Index ahead = std::max<Index>(kBytesAhead / (b.cols * size), 1) * b.row_stride * size;
  std::array<const std::byte*, Streams> rows;
  for (Index stream = 0; stream < Streams; ++stream)
    rows[stream] = static_cast<const std::byte*>(b.at(k + stream * spacing, 0));

  const auto accumulate = [&](Index col, Index offset) __attribute__((always_inline)) {
    std::array<std::array<F32, Streams>, Format::kParts> weights;
    TEGULA_UNROLL for (int part = 0; part < Format::kParts; ++part) {
      TEGULA_UNROLL for (int stream = 0; stream < Streams; ++stream) weights[part][stream] =
          Format::decode(rows[stream] + offset, part);
    }
    for (Index row = 0; row < a.rows; ++row) {
      TEGULA_UNROLL for (Index part = 0; part < Format::kParts; ++part) {
        F32 sum = simd::load(sums[row] + col + part * kLanes);
        TEGULA_UNROLL for (Index stream = 0; stream < Streams; ++stream) {
          sum = simd::fma(simd::broadcast(a[row][k + stream * spacing]), weights[part][stream], sum);
        }
        simd::store(sums[row] + col + part * kLanes, sum);
      }
    }
  };
  Index col = 0;
  for (; col + kWidth <= b.cols; col += kWidth) {
    TEGULA_UNROLL for (const std::byte* row : rows) simd::prefetch(row, col * size + ahead);
    accumulate(col, col * size);
  }
  if (col < b.cols) {
    const Tails<Format, Streams> tails(rows, col * size, b.cols * size);
    accumulate(col, 0);
  }
}

template <class Format>
void multiply_rows(const Tile& sums, const Tile& a, const MatrixView& b) {
  const Index spacing = b.rows / kStreams;
  for (Index k = 0; k < spacing; ++k) add_scaled_rows<Format, kStreams>(sums, a, b, k, spacing);
  for (Index k = kStreams * spacing; k < b.rows; ++k) add_scaled_rows<Format, 1>(sums, a, b, k, 0);
  // Decoding in two parts has left the even columns before the odd ones.
  for (Index row = 0; row < sums.rows && Format::kParts == 2; ++row)
    reorder_pairs<simd::zipped<0>, simd::zipped<1>>(sums[row], sums.cols);
}

// The sums of a block of columns stay in the first-level cache. Threads that are left over split the depth rather than
// the columns, which keeps their streams long.
std::array<Index, 2> count_blocks_and_splits(const Problem& problem) {
  const MatrixView& b = problem.b;
  const Index threads = std::clamp<Index>(b.rows * b.cols * size_of(b.dtype) / kBytesWorthATask, 1, thread_count());
  const Index blocks = ceil_div(b.cols, kAxpySums / std::min<Index>(problem.a.rows, 8));
  return {blocks, blocks >= 4 * threads ? 1 : threads / std::gcd(blocks, threads)};
}

const char* axpy_refusal(const Problem& problem) { return few_rows_refusal(problem, problem.b.col_stride); }

const char* refusal(const Instance& instance, const Problem& problem) {
  return problem.b_is_packed ? "b is packed" : axpy_refusal(oriented(instance, problem));
}

// Short rows wait for their sums to pass through memory. The blocked loops can read fp32 as it lies, into registers.
bool suits(const Instance& instance, const Problem& problem) {
  const Problem own = oriented(instance, problem);
  const bool is_short = own.b.dtype == DType::f32 && own.a.dtype == DType::f32 && own.b.cols <= 128;
  return !is_short && suits_axpy(own);
}

Index workspace(const Instance& instance, const Problem& problem) {
  const Problem own = oriented(instance, problem);
  const auto [blocks, splits] = count_blocks_and_splits(own);
  const Index shared = splits == 1 ? 0 : (splits * own.a.rows + 1) * (own.c.cols + 2 * kColumnUnit);
  return shared * Index{sizeof(float)} + few_rows_workspace(own);
}

void run(const Instance& instance, const Problem& problem) {
  gemm::for_each_item(problem, [&](const Problem& item) { multiply_by_axpy(oriented(instance, item)); });
}

}  // namespace

bool suits_axpy(const Problem& problem) {
  // With more rows the blocked loops win, and sooner if they multiply pairs.
  return problem.a.rows <= (recipe_for(problem).a_run == 1 ? 10 : 8) && axpy_refusal(problem) == nullptr;
}

void multiply_by_axpy(const Problem& problem) {
  const MatrixView& b = problem.b;
  const Index rows = problem.a.rows;
  const auto counts = count_blocks_and_splits(problem);
  const Index blocks = counts[0];
  const Index splits = counts[1];
  const auto multiply = b.dtype == DType::f32
                            ? multiply_rows<F32Format>
                            : (b.dtype == DType::f16 ? multiply_rows<F16Format> : multiply_rows<Bf16Format>);
  const auto take_sums = [&](Scratch& scratch, Index count, Index cols) {
    // The extra line keeps rows from lying a multiple of 4 KiB apart, where loads wait for unrelated stores.
    return Tile::uninitialised(scratch, count * rows, round_up(cols, kColumnUnit) + Tile::kPadding);
  };
  Scratch shared;
  const Tile partial = take_sums(shared, splits == 1 ? 0 : splits, b.cols);
  parallel_for(blocks * splits, [&](Index task) {
    const Index split = task / blocks;
    const Range cols = share(b.cols, blocks, task % blocks, kColumnUnit);
    const Range depth = share(b.rows, splits, split);
    Scratch scratch;
    const Tile a = Tile::uninitialised(scratch, rows, depth.size());
    load_tile(a, problem.a.col_range(depth));
    // In the shared sums, one core's prefetcher would keep taking lines from its neighbour.
    const Tile sums = take_sums(scratch, 1, cols.size()).corner(rows, cols.size());
    for (Index row = 0; row < rows; ++row) std::fill_n(sums[row], round_up(sums.cols, kColumnUnit), 0.0f);
    multiply(sums, a, b.block(depth.begin, cols.begin, depth.size(), cols.size()));
    if (splits == 1) return finish_block(problem, sums, 0, cols.begin);
    load_tile(partial.row_range({split * rows, (split + 1) * rows}).col_range(cols), sums);
  });
  if (splits > 1) finish_parts(problem, partial);
}

extern constinit const gemm::Family few_rows_axpy = {"few_rows_axpy", gemm::Slicing::none, refusal,
                                                     suits,           workspace,           run};

}  // namespace tegula::TEGULA_ISA
