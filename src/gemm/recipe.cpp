#include "gemm/recipe.h"

#include <algorithm>

#include "gemm/epilogue.h"
#include "gemm/gemm.h"
#include "gemm/integers.h"
#include "gemm/panel.h"
#include "gemm/weight_only.h"
#include "tile/routines.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Problem;

// With more rows than this, a packed half-precision b is widened once rather than in every micro-kernel.
constexpr Index kRowsWorthWidening = 48;
constexpr Index kSlabRows = 16;
// A transposed panel is sorted this many columns at a time.
constexpr Index kMostSortedCols = 8 * kPanelWidth;

// Row k of one of the panels that `pack` made, whose depth is given.
const std::byte* packed_row(const MatrixView& b, Index panel, Index k, Index depth) {
  const Index row = panel * gemm::panel_depth(b.dtype, depth) + k;
  return static_cast<const std::byte*>(b.data) + row * kPanelWidth * size_of(b.dtype);
}

using PackPanel = void(const Tile&, const MatrixView&);

template <PackPanel Pack, Index Run>
void pack_slab(const Panels& panels, Index first_panel, Index k, const MatrixView& slab) {
  for (Index col = 0, panel = first_panel; col < slab.cols; col += panels.width, ++panel) {
    Pack(panels.words(panel, k / Run, slab.rows), slab.col_range({col, std::min(slab.cols, col + panels.width)}));
  }
}

template <PackPanel Pack, Index Run>
void pack_strided(const Panels& panels, const Problem& problem, Range depth, Range cols) {
  const MatrixView b = problem.b.row_range(depth).col_range(cols);
  if (b.col_stride != 1) return pack_slab<Pack, Run>(panels, 0, 0, b);
  // A slab of dense rows goes to all the panels at once, while the next is on its way.
  for (Index k = 0; k < b.rows; k += kSlabRows) {
    for (Index row = k + kSlabRows; row < std::min(k + 2 * kSlabRows, b.rows); ++row) prefetch_row(b, row);
    pack_slab<Pack, Run>(panels, 0, k, b.row_range({k, std::min(k + kSlabRows, b.rows)}));
  }
}

template <PackPanel Pack, Index Run>
void pack_from_transposed_panels(const Panels& panels, const Problem& problem, Range depth, Range cols) {
  const MatrixView& b = problem.b;
  const Index at_once = kMostSortedCols / panels.width * panels.width;
  Scratch scratch;
  const Tile spare = Tile::uninitialised(scratch, kPanelWidth, at_once / 2);
  for (Index k = depth.begin; k < depth.end; k += kPanelWidth) {
    for (Index col = cols.begin; col < cols.end; col += at_once) {
      const MatrixView slab =
          transposed_panel(spare, packed_row(b, k / kPanelWidth, 0, b.cols), b.dtype,
                           std::min(kPanelWidth, depth.end - k), {col, std::min(cols.end, col + at_once)});
      pack_slab<Pack, Run>(panels, (col - cols.begin) / panels.width, k - depth.begin, slab);
    }
  }
}

void widen_panels(const Panels& panels, const Problem& problem, Range depth, Range cols) {
  const MatrixView& b = problem.b;
  for (Index panel = 0; panel * kPanelWidth < cols.size(); ++panel) {
    widen_panel(panels.words(panel, 0, depth.size()),
                packed_row(b, cols.begin / kPanelWidth + panel, depth.begin, b.rows), b.dtype, depth.size());
  }
}

// Completes a recipe whose micro-kernel reads what `Pack` makes, which is also how a packed b may lie.
template <PackPanel Pack, Index Run>
Recipe packing_with(Recipe recipe, const Problem& problem) {
  if (!problem.b_is_packed) recipe.pack_b = pack_strided<Pack, Run>;
  if (problem.packed_transposed) {
    recipe.pack_b = pack_from_transposed_panels<Pack, Run>;
    recipe.depth_unit = std::max(recipe.depth_unit, kPanelWidth);
    recipe.workspace += kPanelWidth * round_up(kMostSortedCols / 2, Tile::kPadding) * Index{sizeof(float)};
  }
  return recipe;
}

Recipe float_recipe(const Problem& problem) {
  const MatrixView& a = problem.a;
  const DType dtype = problem.b.dtype;
#ifdef TEGULA_HAS_BF16
  if (dtype == DType::bf16 && a.dtype == DType::bf16) {
    return packing_with<pack_pairs, 2>(bf16_pairs_recipe(a), problem);
  }
#endif
  Recipe recipe = f32_recipe(a);
  if (gemm::layout_of_b(problem) != gemm::Layout::packed || dtype == DType::f32) {
    return packing_with<pack_as_f32, 1>(recipe, problem);
  }
  if (a.rows > kRowsWorthWidening) {
    recipe.pack_b = widen_panels;
    return recipe;
  }
  recipe.full_width_only = true;
  if (dtype == DType::bf16) {
    recipe.kernels = &kKernelsOfWidth<Bf16Format, kMostVectors>;
    recipe.run = 2;
  } else {
    recipe.kernels = &kKernelsOfWidth<F16Format, kMostVectors>;
    recipe.step_bytes = 2;
  }
  return recipe;
}

}  // namespace

Recipe f32_recipe(const MatrixView& a) {
  return {.kernels = kKernels<F32Format>.data(),
          .reads_a = a.dtype == DType::f32,
          .pack_a = load_tile,
          .finish = finish_block};
}

#ifdef TEGULA_HAS_BF16
Recipe bf16_pairs_recipe(const MatrixView& a) {
  return {.kernels = kKernels<Bf16DotFormat>.data(),
          .run = 2,
          .a_run = 2,
          .workspace = simd::kLanes * kRowGroup * Index{sizeof(float)},
          .reads_a = has_pairs(a),
          .pack_a = load_pairs,
          .finish = finish_block};
}
#endif

Recipe recipe_for(const Problem& problem) {
  if (is_float(problem.b.dtype)) return float_recipe(problem);
  return problem.b_is_packed ? weight_only_recipe(problem) : integer_recipe(problem);
}

}  // namespace tegula::TEGULA_ISA
