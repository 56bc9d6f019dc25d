// A few rows times a quantised weight, which is read once and decoded in registers.

#include <algorithm>
#include <array>
#include <cstring>

#include "gemm/codes.h"
#include "gemm/epilogue.h"
#include "gemm/few_rows.h"
#include "gemm/panel.h"
#include "gemm/scheduler.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::CodeLayout;
using gemm::Instance;
using gemm::Problem;
using simd::F32;
using simd::kLanes;

constexpr int kPanelVectors = CodeLayout::kWidth / kLanes;
constexpr int kMostSums = simd::kRegisters * 3 / 4;
constexpr int kTallest = std::min(kMostSums / kPanelVectors, 12);
static_assert(kStreams * CodeLayout::kWidth == CodeLayout::kBundle);

// How many streams a tile of this height has registers for.
constexpr int streams_at_once(int rows) {
  int streams = kStreams;
  while (streams > 1 && (rows + 1) * streams * kPanelVectors > kMostSums + 2) streams /= 2;
  return streams;
}

// A panel from each stream, and where their sums go.
struct Bundle {
  const std::byte* b;
  Index b_spacing;
  float* c;
  Index c_spacing;
  Index c_stride;
};

template <class Codes, int Rows, int Streams>
TEGULA_INLINE void multiply_panels(const Bundle bundle, const float* words, const CodeLayout& layout) {
  constexpr int kVectors = Streams * kPanelVectors;
  constexpr bool kIsBoundByProducts = Rows * Codes::kParts >= (kLanes == 16 ? 4 : 5) * CodeLayout::kStep;
  const std::byte* b = bundle.b;
  const auto in_stream = [&](const std::byte* first, Index vector) __attribute__((always_inline)) {
    return first + vector / kPanelVectors * bundle.b_spacing;
  };
  const auto col_of = [](Index vector) { return vector % kPanelVectors * kLanes; };

  for (Index done = 0; done < layout.steps; done += layout.group_steps) {
    const std::byte* header = b;
    std::array<F32, kVectors> offsets;
    TEGULA_UNROLL for (Index vector = 0; vector < kVectors; ++vector) {
      if (col_of(vector) == 0) simd::prefetch(in_stream(header, vector), kBytesAhead);
      offsets[vector] = offset_of(load_header(in_stream(header, vector), col_of(vector)));
    }
    b += CodeLayout::kHeaderBytes;

    Sums<F32, Rows, kVectors> sums{};
    for (Index step = std::min(layout.group_steps, layout.steps - done); step > 0;
         --step, b += Codes::kStepBytes, words += Index{Rows} * Codes::kParts) {
      TEGULA_UNROLL for (Index stream = 0; stream < Streams; ++stream) {
        TEGULA_UNROLL for (Index line = 0; line < Codes::kStepBytes; line += kCacheLine) {
          simd::prefetch(b + stream * bundle.b_spacing, line + kBytesAhead);
        }
      }
      TEGULA_UNROLL for (int part = 0; part < Codes::kParts; ++part) {
        add_outer_product<Codes>(sums, words + part, Codes::kParts, [&](Index vector) __attribute__((always_inline)) {
          return Codes::template decode<kIsBoundByProducts>(in_stream(b, vector), col_of(vector), part,
                                                            offsets[vector]);
        });
      }
    }

    TEGULA_UNROLL for (Index vector = 0; vector < kVectors; ++vector) {
      add_scaled(bundle.c + vector / kPanelVectors * bundle.c_spacing + col_of(vector), bundle.c_stride, sums, vector,
                 scale_of(load_header(in_stream(header, vector), col_of(vector))), done == 0);
    }
  }
}

template <class Codes, int Rows>
void multiply_bundle(Bundle bundle, const float* words, const CodeLayout& layout) {
  constexpr int kAtOnce = streams_at_once(Rows);
#pragma GCC unroll 1
  for (int stream = 0; stream < kStreams; stream += kAtOnce) {
    multiply_panels<Codes, Rows, kAtOnce>(bundle, words, layout);
    bundle.b += kAtOnce * bundle.b_spacing;
    bundle.c += kAtOnce * bundle.c_spacing;
  }
}

// Arranges a tile's rows of `a` as its kernel reads them: step after step, and in each the words of row after row. They
// are zero where the weight's groups are padded.
template <class Codes>
void arrange_rows(float* words, const MatrixView& a, const CodeLayout& layout) {
  const auto load = Codes::kParts == CodeLayout::kStep ? load_tile : load_pairs;
  Scratch scratch;
  const Tile rows = Tile::zeros(scratch, a.rows, layout.steps * Codes::kParts);
  if (layout.group_size % CodeLayout::kStep == 0) {
    load(rows, a);
  } else {
    for (Index group = 0; group < layout.groups; ++group) {
      load({rows.data + group * layout.group_steps * Codes::kParts, rows.rows, rows.cols, rows.stride},
           a.col_range(layout.group(group)));
    }
  }
  for (Index word = 0; word < rows.cols; word += Codes::kParts) {
    for (Index row = 0; row < rows.rows; ++row, words += Codes::kParts) {
      std::memcpy(words, rows[row] + word, Codes::kParts * sizeof(float));
    }
  }
}

template <class Codes>
void stream_block(const Problem& problem, Range cols) {
  static constexpr auto kByRows = []<int... Row>(std::integer_sequence<int, Row...>) {
    return std::array{multiply_bundle<Codes, Row + 1>...};
  }(std::make_integer_sequence<int, kTallest>{});

  const CodeLayout layout = code_layout(problem);
  const Index length = ceil_div(cols.size(), CodeLayout::kBundle);  // of a stream, in panels
  Scratch scratch;
  const Index height = problem.a.rows;
  const Index tiles = ceil_div(height, kTallest);
  const Index row_words = layout.steps * Codes::kParts;
  auto* words = scratch.take<float>(height * row_words);
  for (Index tile = 0; tile < tiles; ++tile) {
    const Range rows = share(height, tiles, tile);
    arrange_rows<Codes>(words + rows.begin * row_words, problem.a.row_range(rows), layout);
  }

  const Tile sums = Tile::uninitialised(scratch, height, length * CodeLayout::kBundle + Tile::kPadding);
  const auto* b = static_cast<const std::byte*>(problem.b.data) + cols.begin / CodeLayout::kWidth * layout.panel_bytes;
  for (Index panel = 0; panel < length; ++panel, b += layout.panel_bytes) {
    for (Index tile = 0; tile < tiles; ++tile) {
      const Range rows = share(height, tiles, tile);
      const Bundle bundle{b, length * layout.panel_bytes, sums[rows.begin] + panel * CodeLayout::kWidth,
                          length * CodeLayout::kWidth, sums.stride};
      kByRows[rows.size() - 1](bundle, words + rows.begin * row_words, layout);
    }
  }
  finish_block(problem, sums.corner(height, cols.size()), 0, cols.begin);
}

// Pairs of bf16 take longer to decode, and half as long to multiply.
bool uses_pairs([[maybe_unused]] const Problem& problem) {
#ifdef TEGULA_HAS_BF16
  return problem.a.dtype == DType::bf16 && problem.a.rows >= 3;
#else
  return false;
#endif
}

template <class Codes>
void stream_block_of(const Problem& problem, Range cols) {
#ifdef TEGULA_HAS_BF16
  if (uses_pairs(problem)) {
    return stream_block<PairsOf<Codes>>(problem, cols);
  }
#endif
  stream_block<Codes>(problem, cols);
}

Index padded_depth(const Problem& problem) { return code_layout(problem).steps * CodeLayout::kStep + Tile::kPadding; }

const char* refusal(const Instance& instance, const Problem& problem) {
  if (problem.a.rows > instance.block.m) return "a has too many rows";
  if (problem.a.rows * padded_depth(problem) > kMostElementsKept) return "a is too large for the cache";
  return problem.a.cols > 0 ? nullptr : "there is nothing to sum";
}

// Each tile of rows decodes the weight again, where the blocked loops decode it once but cannot overlap that with work.
bool suits(const Instance& /*instance*/, const Problem& problem) {
  const Index tiles = problem.b.dtype == DType::i8 ? 3 : 2;
  return problem.a.rows <= (uses_pairs(problem) ? tiles * kTallest * 2 / 3 : tiles * kTallest);
}

Index workspace(const Instance& instance, const Problem& problem) {
  const Index rows = problem.a.rows;
  // Pairs of a strided `a` pass through a square.
  const Index arranging = std::min<Index>(rows, kTallest) * padded_depth(problem) + kLanes * Tile::kPadding;
  const Index words = rows * padded_depth(problem) + std::max(arranging, rows * (instance.block.n + Tile::kPadding));
  return words * Index{sizeof(float)} + epilogue_workspace(rows, instance.block.n);
}

void run(const Instance& instance, const Problem& problem) {
  const gemm::Tiling tiling{instance.block.m, instance.block.n, instance.block.m, CodeLayout::kBundle, false};
  const auto stream = problem.b.dtype == DType::i4 ? stream_block_of<Int4Codes> : stream_block_of<Int8Codes>;
  gemm::for_each_block(problem, tiling, [&](const Problem& item, Range /*rows*/, Range cols) { stream(item, cols); });
}

}  // namespace

extern constinit const gemm::Family few_rows_weight_only = {
    "few_rows_weight_only", gemm::Slicing::none, refusal, suits, workspace, run};

}  // namespace tegula::TEGULA_ISA
