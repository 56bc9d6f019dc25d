// Many rows times a quantised weight, on the blocked loops. Packing decodes a block once for all the rows.

#include "gemm/weight_only.h"

#include <algorithm>
#include <numeric>

#include "gemm/codes.h"
#include "gemm/epilogue.h"
#include "gemm/panel.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::CodeLayout;
using gemm::Problem;
using simd::F32;
using simd::kLanes;
using simd::U32;

constexpr Index kStep = CodeLayout::kStep;
// Values of k that are transposed at a time.
constexpr Index kTransposedDepth = 256;

// A vector of the weight's columns.
template <class Codes>
class Columns {
 public:
  Columns(const Problem& problem, const CodeLayout& layout, Index col)
      : panel_(static_cast<const std::byte*>(problem.b.data) + col / CodeLayout::kWidth * layout.panel_bytes),
        col_(col % CodeLayout::kWidth),
        layout_(layout) {}

  U32 header(Index group) const { return load_header(panel_ + group * layout_.group_bytes, col_); }

  // The step that holds k. It asks for the same step of the next panel, since a block's part of each is too short for
  // the hardware's prefetcher.
  TEGULA_INLINE const std::byte* fetch_step(Index group, Index k) const {
    const std::byte* step = panel_ + group * layout_.group_bytes + CodeLayout::kHeaderBytes +
                            (k - group * layout_.group_size) / kStep * Codes::kStepBytes;
    for (Index line = 0; line < Codes::kStepBytes; line += kCacheLine) simd::prefetch(step, layout_.panel_bytes + line);
    return step;
  }

  TEGULA_INLINE F32 decode(const std::byte* step, int part, F32 offset) const {
    return Codes::decode(step, col_, part, offset);
  }

 private:
  const std::byte* panel_;
  Index col_;
  CodeLayout layout_;
};

// Writes a vector of weights to each row of the tile.
template <class Codes>
void dequantise(const Tile to, const Problem& problem, Range depth, Index col) {
  const CodeLayout layout = code_layout(problem);
  const Columns<Codes> columns(problem, layout, col);
  for (Index group = depth.begin / layout.group_size; group * layout.group_size < depth.end; ++group) {
    const Range whole = layout.group(group);
    const Range wanted{std::max(whole.begin, depth.begin), std::min(whole.end, depth.end)};
    const F32 scale = scale_of(columns.header(group));
    const F32 offset = offset_of(columns.header(group));
    for (Index k = wanted.begin - (wanted.begin - whole.begin) % kStep; k < wanted.end; k += kStep) {
      const std::byte* step = columns.fetch_step(group, k);
      const bool is_whole = k >= wanted.begin && k + kStep <= wanted.end;
      TEGULA_UNROLL for (int part = 0; part < kStep; ++part) {
        if (is_whole || (k + part >= wanted.begin && k + part < wanted.end)) {
          simd::store(to[k + part - depth.begin], scale * columns.decode(step, part, offset));
        }
      }
    }
  }
}

// The vector of the panels at this column of the block.
Tile vector_of(const Panels& panels, Index col, Index first_step) {
  const Index within = col % panels.width;
  return panels.words(col / panels.width, first_step, 0).col_range({within, within + kLanes});
}

template <class Codes>
void pack_weights(const Panels& panels, const Problem& problem, Range depth, Range cols) {
  for (Index col = 0; col < cols.size(); col += kLanes) {
    dequantise<Codes>(vector_of(panels, col, 0), problem, depth, cols.begin + col);
  }
}

// Here the weight's columns are the depth.
template <class Codes>
void pack_transposed_weights(const Panels& panels, const Problem& problem, Range depth, Range cols) {
  const Index at_once = kTransposedDepth / panels.width * panels.width;
  Scratch scratch;
  const Tile spare = Tile::uninitialised(scratch, at_once, kLanes);
  for (Index first = 0; first < cols.size(); first += at_once) {
    const Index count = std::min(at_once, cols.size() - first);
    for (Index k = depth.begin; k < depth.end; k += kLanes) {
      dequantise<Codes>(spare, problem, {cols.begin + first, cols.begin + first + count}, k);
      for (Index col = 0; col < count; col += panels.width) {
        const Tile part = spare.row_range({col, std::min(count, col + panels.width)});
        const Index height = std::min<Index>(kLanes, depth.end - k);
        pack_as_f32(panels.words((first + col) / panels.width, k - depth.begin, height),
                    part.corner(part.rows, height).transposed());
      }
    }
  }
}

#ifdef TEGULA_HAS_BF16

// Codes are exact in bf16 where weights are not, so the scales join after the product. A step of this format is rows
// of bf16 pairs that share their scales, and then a row of those.
template <int Rows>
void scaled_pairs_kernel(const MicroTile& tile) {
  constexpr Index kRowBytes = kPanelWidth * sizeof(float);
  MicroTile pairs = tile;
  pairs.b_stride_bytes = kRowBytes;
  pairs.steps = tile.b_stride_bytes / kRowBytes - 1;
  for (Index step = 0; step < tile.steps; ++step) {
    const auto* b = static_cast<const std::byte*>(tile.b) + step * tile.b_stride_bytes;
    pairs.a = static_cast<const float*>(tile.a) + step * pairs.steps * tile.a_col_stride;
    pairs.b = b;
    Sums<F32, Rows, kMostVectors> sums{};
    add_products<Bf16DotFormat>(sums, pairs);
    const bool overwrites = step == 0 && tile.update.kind == tile::Update::overwrite;
    TEGULA_UNROLL for (Index vector = 0; vector < kMostVectors; ++vector) {
      const F32 scale = scale_of(load_header(b + pairs.steps * kRowBytes, vector * kLanes));
      add_scaled(tile.c + vector * kLanes, tile.c_stride, sums, vector, scale, overwrites);
    }
  }
}

constexpr auto kScaledPairsKernels = []<int... Row>(std::integer_sequence<int, Row...>) {
  return std::array<MicroKernel*, kMostRows>{scaled_pairs_kernel<Row + 1>...};
}(std::make_integer_sequence<int, most_rows(kMostVectors)>{});

// The values of k in a step, which lies within a group. Longer steps are faster, but pad the depth more.
Index scaled_run(const CodeLayout& layout) {
  constexpr Index kLongest = 128;
  const Index run = layout.groups > 1 ? std::gcd(layout.group_size, kLongest) : kLongest;
  const bool is_wasteful = 16 * (round_up(layout.depth, run) - round_up(layout.depth, kLongest / 2)) > layout.depth;
  return is_wasteful ? run / 2 : run;
}

template <class Codes>
void pack_scaled_pairs(const Panels& panels, const Problem& problem, Range depth, Range cols) {
  const CodeLayout layout = code_layout(problem);
  const Index run = scaled_run(layout);
  for (Index col = 0; col < round_up(cols.size(), kPanelWidth); col += kLanes) {
    const Columns<PairsOf<Codes>> columns(problem, layout, cols.begin + col);
    float* to = vector_of(panels, col, 0).data;
    for (Index first = depth.begin; first < depth.end; first += run, to += kPanelWidth) {
      const Index group = first / layout.group_size;
      const U32 header = columns.header(group);
      const F32 offset = offset_of(header);
      for (Index k = first; k < first + run; k += kStep) {
        const std::byte* step = k < depth.end ? columns.fetch_step(group, k) : nullptr;
        TEGULA_UNROLL for (int part = 0; part < kStep / 2; ++part, to += kPanelWidth) {
          simd::store(to, step != nullptr ? columns.decode(step, part, offset) : F32{});
        }
      }
      simd::store(to, header);
    }
  }
}

#endif

template <class Codes>
Recipe recipe_with(const Problem& problem) {
#ifdef TEGULA_HAS_BF16
  // With shorter steps, scaling the sums would cost what the pairs gain.
  constexpr Index kShortestRun = 16;
  if (const Index run = scaled_run(code_layout(problem));
      problem.a.dtype == DType::bf16 && !problem.packed_transposed && run >= kShortestRun) {
    Recipe recipe = bf16_pairs_recipe(problem.a);
    recipe.kernels = &kScaledPairsKernels;
    recipe.full_width_only = true;
    recipe.run = recipe.depth_unit = run;
    recipe.step_bytes = 2 * run + Index{sizeof(float)};
    recipe.pack_b = pack_scaled_pairs<Codes>;
    return recipe;
  }
#endif
  Recipe recipe = f32_recipe(problem.a);
  recipe.pack_b = problem.packed_transposed ? pack_transposed_weights<Codes> : pack_weights<Codes>;
  if (problem.packed_transposed) recipe.workspace = kTransposedDepth * Tile::kPadding * Index{sizeof(float)};
  return recipe;
}

}  // namespace

Recipe weight_only_recipe(const Problem& problem) {
  return problem.b.dtype == DType::i4 ? recipe_with<Int4Codes>(problem) : recipe_with<Int8Codes>(problem);
}

}  // namespace tegula::TEGULA_ISA
