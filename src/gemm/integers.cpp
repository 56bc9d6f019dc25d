// The int8 product on the blocked loops. A step of a panel is 16 rows of words. Where `a` is shifted, one more row
// holds what the shift adds to the step's sums, so that any run of steps can be corrected on its own.

#include "gemm/integers.h"

#include "gemm/deep_integers.h"
#include "gemm/epilogue.h"
#include "tile/routines.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Problem;
using simd::bits_as;
using simd::F32;
using simd::kLanes;
using simd::U32;

constexpr Index kStepWords = 16;
template <class Format>
constexpr Index kStepRows = kStepWords + (Format::kShift != 0 ? 1 : 0);

template <class Format, int Rows, int Vectors>
void integer_kernel(const MicroTile& tile) {
  MicroTile words = tile;
  words.b_stride_bytes = tile.b_stride_bytes / kStepRows<Format>;
  const auto step_at = [&](Index step) { return static_cast<const std::byte*>(tile.b) + step * tile.b_stride_bytes; };

  Sums<U32, Rows, Vectors> sums{};
  if constexpr (Format::kShift == 0) {
    words.steps = tile.steps * kStepWords;
    add_products<Format>(sums, words);
  } else {
    words.steps = kStepWords;
    for (Index step = 0; step < tile.steps; ++step) {
      words.a = static_cast<const float*>(tile.a) + step * kStepWords * tile.a_col_stride;
      words.b = step_at(step);
      add_products<Format>(sums, words);
    }
  }

  const bool overwrites = tile.update.kind == tile::Update::overwrite;
  const Index c_stride = tile.c_stride;
  float* const c = tile.c;
  std::array<U32, Vectors> excess{};
  for (Index step = 0; Format::kShift != 0 && step < tile.steps; ++step) {
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      excess[vector] += simd::load<U32>(step_at(step) + kStepWords * words.b_stride_bytes + vector * sizeof(U32));
    }
  }
  TEGULA_UNROLL for (Index row = 0; row < Rows; ++row) {
    TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
      float* place = c + row * c_stride + vector * kLanes;
      simd::store(place, sums[row][vector] - excess[vector] + (overwrites ? U32{} : simd::load<U32>(place)));
    }
  }
}

// The word at column k of each of a vector of neighbouring rows, which lie side by side. It is zero past the edges.
template <class Format>
TEGULA_INLINE U32 words_across(const MatrixView& matrix, Index row, Index k) {
  constexpr int kBits = 32 / Format::kRun;
  U32 words{};
  TEGULA_UNROLL for (int part = 0; part < Format::kRun; ++part) {
    if (k + part >= matrix.cols) break;
    const auto* first = static_cast<const std::int8_t*>(matrix.data) + (k + part) * matrix.col_stride + row;
    std::array<std::int8_t, kLanes> ragged{};
    const bool is_ragged = row + kLanes > matrix.rows;
    if (is_ragged) [[unlikely]]
      std::memcpy(ragged.data(), first, matrix.rows - row);
    words |= (bits_as<U32>(simd::load_i8(is_ragged ? ragged.data() : first)) & ((1U << kBits) - 1)) << part * kBits;
  }
  return words;
}

bool lies_across(const MatrixView& matrix) { return matrix.row_stride == 1 && matrix.col_stride != 1; }

// vector(0), vector(1), ..., transposed.
TEGULA_INLINE std::array<F32, kLanes> transposed_square(auto vector) {
  std::array<F32, kLanes> square;
  TEGULA_UNROLL for (Index line = 0; line < kLanes; ++line) square[line] = bits_as<F32>(vector(line));
  simd::transpose(square);
  return square;
}

template <class Format>
void pack_a(const Tile& tile, const MatrixView& matrix) {
  const Tile words = tile;
  const MatrixView a = matrix;
  constexpr Index kSpan = Index{Format::kRun} * kLanes;
  if (!lies_across(a)) {
    for (Index row = 0; row < a.rows; ++row) {
      for (Index k = 0; k < a.cols; k += kSpan) {
        simd::store(words[row] + k / Format::kRun, words_along<Format>(a, row, k) ^ Format::kShift);
      }
    }
    return;
  }
  for (Index k = 0; k < a.cols; k += kSpan) {
    for (Index row = 0; row < a.rows; row += kLanes) {
      const auto square =
          transposed_square([&](Index word) { return words_across<Format>(a, row, k + word * Format::kRun); });
      for (Index line = 0; line < std::min<Index>(kLanes, a.rows - row); ++line) {
        simd::store(words[row + line] + k / Format::kRun, bits_as<U32>(square[line]) ^ Format::kShift);
      }
    }
  }
}

// Fills one vector of a step's rows from `columns`, which is b transposed.
template <class Format, bool Across>
TEGULA_INLINE void pack_step(float* to, Index stride, const MatrixView& columns, Index col, Index k) {
  U32 excess{};
  const auto append = [&](U32 words) __attribute__((always_inline)) {
    simd::store(to, words);
    to += stride;
    if constexpr (Format::kShift != 0) excess = Format::multiply_add(U32{} + Format::kShift, words, excess);
  };
  for (Index word = 0; word < kStepWords; word += Across ? 1 : kLanes) {
    const Index first = k + word * Format::kRun;
    if constexpr (Across) {
      append(words_across<Format>(columns, col, first));
    } else {
      const auto square = transposed_square([&](Index line) __attribute__((always_inline)) {
        simd::prefetch(columns.data, (col + kLanes + line) * columns.row_stride + first);
        return col + line < columns.rows ? words_along<Format>(columns, col + line, first) : U32{};
      });
      TEGULA_UNROLL for (const F32& words : square) append(bits_as<U32>(words));
    }
  }
  if constexpr (Format::kShift != 0) simd::store(to, excess);
}

template <class Format>
void pack_b(const Panels& panels, const Problem& problem, Range depth, Range cols) {
  constexpr Index kRun = kStepWords * Format::kRun;
  const MatrixView columns = problem.b.row_range(depth).col_range(cols).transposed();
  const auto place = [&](Index col, Index k) {
    return panels.words(col / panels.width, k / kRun, 0).data + col % panels.width;
  };
  // Either way, b is read in the order in which it lies.
  if (lies_across(columns)) {
    for (Index k = 0; k < columns.cols; k += kRun) {
      for (Index row = k + kRun; row < std::min(k + 2 * kRun, columns.cols); ++row)
        prefetch_row(columns.transposed(), row);
      for (Index col = 0; col < columns.rows; col += kLanes)
        pack_step<Format, true>(place(col, k), panels.width, columns, col, k);
    }
    return;
  }
  for (Index col = 0; col < columns.rows; col += kLanes) {
    float* to = place(col, 0);
    for (Index k = 0; k < columns.cols; k += kRun, to += kStepRows<Format> * panels.width) {
      pack_step<Format, false>(to, panels.width, columns, col, k);
    }
  }
}

}  // namespace

template <int Rows, int Vectors>
inline constexpr MicroKernel* kKernel<Int16Pairs, Rows, Vectors> = integer_kernel<Int16Pairs, Rows, Vectors>;
#ifdef TEGULA_MAY_HAVE_VNNI
template <int Rows, int Vectors>
inline constexpr MicroKernel* kKernel<Int8Quads, Rows, Vectors> = integer_kernel<Int8Quads, Rows, Vectors>;
#endif

Recipe integer_recipe(const Problem& problem) {
  return with_integer_format([&]<class Format>(Format) {
    return Recipe{.kernels = kKernels<Format>.data(),
                  .run = kStepWords * Format::kRun,
                  .step_bytes = kStepRows<Format> * Index{sizeof(float)},
                  .a_run = Format::kRun,
                  .depth_unit = kStepWords * Format::kRun,
                  .workspace = needs_wide_sums(problem) ? kDeepWorkspace : 0,
                  .pack_a = pack_a<Format>,
                  .pack_b = pack_b<Format>,
                  .finish = finish_integers};
  });
}

void finish_integers(const Problem& problem, const Tile& sums, Index row, Index col) {
  if (problem.c.dtype == DType::i32) return store_tile(problem.c.block(row, col, sums.rows, sums.cols), sums);
  for (Index line = 0; line < sums.rows; ++line) {
    map_row(
        sums[line], sums.cols, [](F32 sum) { return __builtin_convertvector(bits_as<simd::I32>(sum), F32); },
        sums[line]);
  }
  finish_block(problem, sums, row, col);
}

}  // namespace tegula::TEGULA_ISA
