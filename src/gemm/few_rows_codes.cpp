// A few rows times a quantised weight, which is read once and decoded in registers.

#include <algorithm>
#include <array>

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
constexpr int kTallest = std::min(kMostSums / kPanelVectors, 6);
static_assert(kStreams * CodeLayout::kWidth == CodeLayout::kBundle);

// How many streams a tile of this height has registers for.
constexpr int streams_at_once(int rows) {
  int streams = kStreams;
  while (rows * streams * kPanelVectors > kMostSums) streams /= 2;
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
TEGULA_INLINE void multiply_panels(const Bundle bundle, const Tile& a, const CodeLayout& layout) {
  constexpr int kVectors = Streams * kPanelVectors;
  const std::byte* b = bundle.b;
  const float* words = a.data;
  const Index a_stride = a.stride;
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
    for (Index step = std::min(layout.group_steps, layout.steps - done); step > 0; --step, b += Codes::kStepBytes) {
      TEGULA_UNROLL for (Index stream = 0; stream < Streams; ++stream) {
        TEGULA_UNROLL for (Index line = 0; line < Codes::kStepBytes; line += kCacheLine) {
          simd::prefetch(b + stream * bundle.b_spacing, line + kBytesAhead);
        }
      }
      TEGULA_UNROLL for (int part = 0; part < Codes::kParts; ++part, ++words) {
        add_outer_product<Codes>(sums, words, a_stride, [&](Index vector) __attribute__((always_inline)) {
          return Codes::decode(in_stream(b, vector), col_of(vector), part, offsets[vector]);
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
void multiply_bundle(Bundle bundle, const Tile& a, const CodeLayout& layout) {
  constexpr int kAtOnce = streams_at_once(Rows);
#pragma GCC unroll 1
  for (int stream = 0; stream < kStreams; stream += kAtOnce) {
    multiply_panels<Codes, Rows, kAtOnce>(bundle, a, layout);
    bundle.b += kAtOnce * bundle.b_spacing;
    bundle.c += kAtOnce * bundle.c_spacing;
  }
}

// The words of `a`, with zeros where the weight's groups are padded.
template <class Codes>
Tile arrange_rows(Scratch& scratch, const MatrixView& a, const CodeLayout& layout) {
  const auto load = Codes::kParts == CodeLayout::kStep ? load_tile : load_pairs;
  const Tile words = Tile::zeros(scratch, a.rows, layout.steps * Codes::kParts + Tile::kPadding);
  if (layout.group_size % CodeLayout::kStep == 0) {
    load(words, a);
    return words;
  }
  for (Index group = 0; group < layout.groups; ++group) {
    load({words.data + group * layout.group_steps * Codes::kParts, words.rows, words.cols, words.stride},
         a.col_range(layout.group(group)));
  }
  return words;
}

template <class Codes>
void stream_block(const Problem& problem, Range rows, Range cols) {
  static constexpr auto kByRows = []<int... Row>(std::integer_sequence<int, Row...>) {
    return std::array{multiply_bundle<Codes, Row + 1>...};
  }(std::make_integer_sequence<int, kTallest>{});

  const CodeLayout layout = code_layout(problem);
  const Index length = ceil_div(cols.size(), CodeLayout::kBundle);  // of a stream, in panels
  Scratch scratch;
  const Tile a = arrange_rows<Codes>(scratch, problem.a.row_range(rows), layout);
  const Tile sums = Tile::uninitialised(scratch, a.rows, length * CodeLayout::kBundle + Tile::kPadding);
  const auto* b = static_cast<const std::byte*>(problem.b.data) + cols.begin / CodeLayout::kWidth * layout.panel_bytes;
  for (Index panel = 0; panel < length; ++panel, b += layout.panel_bytes) {
    for (Index row = 0, height = 0; row < a.rows; row += height) {
      height = next_height(a.rows - row, kTallest);
      const Bundle bundle{b, length * layout.panel_bytes, sums[row] + panel * CodeLayout::kWidth,
                          length * CodeLayout::kWidth, sums.stride};
      kByRows[height - 1](bundle, a.row_range({row, row + height}), layout);
    }
  }
  finish_block(problem, sums.corner(a.rows, cols.size()), rows.begin, cols.begin);
}

template <class Codes>
void stream_block_of(const Problem& problem, Range rows, Range cols) {
#ifdef TEGULA_HAS_BF16
  // Pairs take longer to decode, and half as long to multiply.
  constexpr Index kRowsWorthPairs = 3;
  if (problem.a.dtype == DType::bf16 && rows.size() >= kRowsWorthPairs) {
    return stream_block<PairsOf<Codes>>(problem, rows, cols);
  }
#endif
  stream_block<Codes>(problem, rows, cols);
}

Index words_kept(const Instance& instance, const Problem& problem) {
  const Index padded_depth = code_layout(problem).steps * CodeLayout::kStep + 2 * Tile::kPadding;
  return std::min(problem.a.rows, instance.block.m) * padded_depth;
}

const char* refusal(const Instance& instance, const Problem& problem) {
  if (problem.a.cols == 0) return "there is nothing to sum";
  return words_kept(instance, problem) <= 2 * kMostElementsKept ? nullptr : "a is too large for the cache";
}

bool suits(const Instance& /*instance*/, const Problem& problem) { return problem.a.rows <= 2 * Index{kTallest}; }

Index workspace(const Instance& instance, const Problem& problem) {
  const auto& [m, n, k] = instance.block;
  // Pairs of a strided `a` pass through a square.
  const Index words = words_kept(instance, problem) + m * (n + Tile::kPadding) + kLanes * round_up(m, Tile::kPadding);
  return words * Index{sizeof(float)} + epilogue_workspace(m, n);
}

void run(const Instance& instance, const Problem& problem) {
  const gemm::Tiling tiling{instance.block.m, instance.block.n, instance.block.m, CodeLayout::kBundle, false};
  const auto stream = problem.b.dtype == DType::i4 ? stream_block_of<Int4Codes> : stream_block_of<Int8Codes>;
  gemm::for_each_block(problem, tiling, [&](const Problem& item, Range rows, Range cols) { stream(item, rows, cols); });
}

}  // namespace

extern constinit const gemm::Family few_rows_weight_only = {
    "few_rows_weight_only", gemm::Slicing::none, refusal, suits, workspace, run};

}  // namespace tegula::TEGULA_ISA
