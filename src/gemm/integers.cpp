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

// A word for each of a vector of bytes that lie side by side, and the bytes `stride` apart behind them.
template <class Format>
TEGULA_INLINE U32 interleave(const std::int8_t* first, Index stride) {
  constexpr int kBits = 32 / Format::kRun;
  U32 words{};
  TEGULA_UNROLL for (int part = 0; part < Format::kRun; ++part) {
    words |= (bits_as<U32>(simd::load_i8(first + part * stride)) & ((1U << kBits) - 1)) << part * kBits;
  }
  return words;
}

template <class Format>
[[gnu::noinline]] U32 ragged_words_across(const MatrixView& matrix, Index row, Index k) {
  std::array<std::int8_t, Format::kRun * kLanes> bytes{};
  for (Index part = 0; part < std::min<Index>(Format::kRun, matrix.cols - k); ++part) {
    std::memcpy(&bytes[part * kLanes], matrix.at(row, k + part), std::min<Index>(kLanes, matrix.rows - row));
  }
  return interleave<Format>(bytes.data(), kLanes);
}

// The word at column k of each of a vector of neighbouring rows, which lie side by side. It is zero past the edges.
template <class Format>
TEGULA_INLINE U32 words_across(const MatrixView matrix, Index row, Index k) {
  if (row + kLanes > matrix.rows || k + Format::kRun > matrix.cols) [[unlikely]] {
    return ragged_words_across<Format>(MatrixView(matrix), row, k);
  }
  return interleave<Format>(static_cast<const std::int8_t*>(matrix.data) + k * matrix.col_stride + row,
                            matrix.col_stride);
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

// These two fill the panels from `columns`, which is b transposed, and read it in the order in which it lies.
template <class Format>
void pack_across(const Panels panels, const MatrixView columns) {
  constexpr Index kRowsAhead = 16;
  for (Index word = 0; word < round_up(ceil_div(columns.cols, Format::kRun), kStepWords); ++word) {
    const Index k = word * Format::kRun;
    for (Index row = k + kRowsAhead; row < std::min(k + kRowsAhead + Format::kRun, columns.cols); ++row) {
      prefetch_row(columns.transposed(), row);
    }
    for (Index panel = 0, first = 0; first < columns.rows; ++panel, first += panels.width) {
      const Tile step = panels.words(panel, word / kStepWords, kStepRows<Format>);
      for (Index col = 0; col < std::min(panels.width, columns.rows - first); col += kLanes) {
        const U32 words = words_across<Format>(columns, first + col, k);
        simd::store(step[word % kStepWords] + col, words);
        if constexpr (Format::kShift != 0) {
          float* excess = step[kStepWords] + col;
          simd::store(excess, add_excess<Format>(words, word % kStepWords == 0 ? U32{} : simd::load<U32>(excess)));
        }
      }
    }
  }
}

template <class Format>
void pack_along(const Panels panels, const MatrixView columns) {
  constexpr Index kSpan = Index{Format::kRun} * kLanes;
  for (Index col = 0; col < columns.rows; col += kLanes) {
    float* to = panels.words(col / panels.width, 0, 0).data + col % panels.width;
    for (Index k = 0; k < columns.cols;) {
      U32 excess{};
      for (Index word = 0; word < kStepWords; word += kLanes, k += kSpan) {
        const auto square = transposed_square([&](Index line) __attribute__((always_inline)) {
          simd::prefetch(columns.data, (col + kLanes + line) * columns.row_stride + k);
          return col + line < columns.rows ? words_along<Format>(columns, col + line, k) : U32{};
        });
        TEGULA_UNROLL for (const F32& words : square) {
          simd::store(std::exchange(to, to + panels.width), words);
          if constexpr (Format::kShift != 0) excess = add_excess<Format>(bits_as<U32>(words), excess);
        }
      }
      if constexpr (Format::kShift != 0) simd::store(std::exchange(to, to + panels.width), excess);
    }
  }
}

template <class Format>
void pack_b(const Panels& panels, const Problem& problem, Range depth, Range cols) {
  const MatrixView columns = problem.b.row_range(depth).col_range(cols).transposed();
  (lies_across(columns) ? pack_across<Format> : pack_along<Format>)(panels, columns);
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
