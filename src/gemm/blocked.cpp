// The general product, after Goto and BLIS. A task owns a block of c. For each block of the depth it packs its part of
// b, which stays in the second-level cache, and streams a few rows of `a` at a time past it. Tasks share nothing, and
// their workspace is bounded by the block sizes.

#include <algorithm>
#include <cstring>

#include "core/executor.h"
#include "gemm/epilogue.h"
#include "gemm/instances.h"
#include "gemm/panel.h"
#include "tile/routines.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Problem;
using simd::kLanes;

// Packing b is spread over this many rows, and converting `a` over this many columns.
constexpr Index kMostBlockRows = 576;
constexpr Index kMostBlockCols = 256;
// Rows are finished in groups that are whole micro-tiles, whole vectors and, transposed, whole cache lines.
constexpr Index kRowGroup = 96;
// With more rows than this, a packed half-precision b is widened once rather than in every micro-kernel.
constexpr Index kRowsWorthWidening = 48;
// With a side of at most this length, a product waits for its one large matrix.
constexpr Index kThin = 64;
constexpr Index kSlabRows = 16;
// A rearranged group of rows shares the second-level cache with the packed block.
constexpr Index kMostGroupWords = 512;
constexpr Index kProductsWorthAThread = Index{1} << 17;

// How b reaches the micro-kernel.
enum class Route : std::uint8_t { pack_as_f32, pack_pairs, widen, as_packed };
// How `a` does: as it lies, converted one micro-tile's rows at a time, or rearranged a group of rows at a time.
enum class Feed : std::uint8_t { in_place, by_piece, by_group };

struct Plan {
  Route route;
  const std::array<MicroKernel*, kMostRows>* kernels;  // by vectors - 1
  bool full_width_only = false;
  Index run = 1;            // values of k in one step of the micro-kernel
  Index element_bytes = 4;  // of the panel that it reads
  bool a_as_pairs = false;
  Feed feed = Feed::in_place;
  Index row_blocks = 1;
  Index col_blocks = 1;
  Index block_depth = 0;
  Index row_group = kRowGroup;
};

bool reads_panels(const Problem& problem) { return problem.b_is_packed && !problem.packed_transposed; }

Plan choose_kernels(const Problem& problem) {
  const DType dtype = problem.b.dtype;
  const bool packed = reads_panels(problem);
#ifdef TEGULA_HAS_BF16
  if (dtype == DType::bf16 && problem.a.dtype == DType::bf16) {
    return {.route = packed ? Route::as_packed : Route::pack_pairs,
            .kernels = kKernels<Bf16DotFormat>.data(),
            .run = 2,
            .element_bytes = 2,
            .a_as_pairs = true};
  }
#endif
  const auto* f32_kernels = kKernels<F32Format>.data();
  if (!packed) return {Route::pack_as_f32, f32_kernels};
  if (dtype == DType::f32) return {Route::as_packed, f32_kernels};
  if (problem.a.rows > kRowsWorthWidening) return {Route::widen, f32_kernels};
  const bool bf16 = dtype == DType::bf16;
  return {.route = Route::as_packed,
          .kernels = bf16 ? &kKernelsOfWidth<Bf16Format, kMostVectors> : &kKernelsOfWidth<F16Format, kMostVectors>,
          .full_width_only = true,
          .run = bf16 ? 2 : 1,
          .element_bytes = 2};
}

Feed choose_feed(const MatrixView& a, const Plan& plan) {
  const bool whole_steps = a.cols % plan.run == 0;
  if (plan.a_as_pairs) return has_pairs(a) && whole_steps ? Feed::in_place : Feed::by_group;
  // A micro-tile's rows of a transposed `a` would use a sliver of each cache line.
  if (a.row_stride == 1 && a.col_stride != 1) return Feed::by_group;
  return a.dtype == DType::f32 && a.col_stride == 1 && whole_steps ? Feed::in_place : Feed::by_piece;
}

Plan make_plan(const Problem& problem) {
  Plan plan = choose_kernels(problem);
  plan.feed = choose_feed(problem.a, plan);
  const Index m = problem.c.rows;
  const Index n = problem.c.cols;
  const Index k = problem.a.cols;
  const Index panels = ceil_div(n, kPanelWidth);
  plan.row_blocks = ceil_div(m, kMostBlockRows);
  // A shallow product waits for its stores. They go fastest in long runs, a few rows at a time.
  const bool shallow = k <= kThin && n > kMostBlockCols && problem.c.col_stride == 1;
  plan.col_blocks = ceil_div(n, shallow ? l2_cache_bytes() / (2 * kThin * Index{sizeof(float)}) : kMostBlockCols);
  if (shallow) plan.row_group = most_rows(kMostVectors);

  // Cut further, the longer side first, until the last round of tasks leaves few threads idle.
  const Index threads = std::clamp<Index>(std::max<Index>(m, 4) * n * k / kProductsWorthAThread, 1, thread_count());
  for (Index tasks = plan.row_blocks * plan.col_blocks; 8 * round_up(tasks, threads) > 9 * tasks;) {
    const bool can_cut_rows = m / (plan.row_blocks + 1) >= kLanes;
    const bool can_cut_cols = plan.col_blocks < panels;
    if (!can_cut_rows && !can_cut_cols) break;
    const bool cut_rows = can_cut_rows && (!can_cut_cols || m / plan.row_blocks > 2 * n / plan.col_blocks);
    ++(cut_rows ? plan.row_blocks : plan.col_blocks);
    tasks = plan.row_blocks * plan.col_blocks;
  }

  // The packed block gets half of the cache; the sums and the rows of `a` pass through the rest.
  const Index block_cols = panels == 1 ? round_up(n, kLanes) : ceil_div(panels, plan.col_blocks) * kPanelWidth;
  Index most_depth = l2_cache_bytes() / 2 / (block_cols * plan.element_bytes);
  if (plan.feed == Feed::by_group) most_depth = std::min(most_depth, kMostGroupWords * (plan.a_as_pairs ? 2 : 1));
  const Index unit = problem.packed_transposed ? std::max<Index>(kPanelWidth, 32) : 32;
  plan.block_depth = round_up(ceil_div(k, std::max<Index>(ceil_div(k, most_depth), 1)), unit);
  return plan;
}

// One task: a block of c, and the memory to compute it.
class Block {
 public:
  Block(const Problem& problem, const Plan& plan, Range rows, Range cols)
      : problem_(problem),
        plan_(plan),
        rows_(rows),
        cols_(cols),
        width_(reads_panels(problem) ? kPanelWidth : std::min(kPanelWidth, round_up(cols.size(), kLanes))),
        panels_(ceil_div(cols.size(), width_)),
        // The next piece of `a` is fetched between micro-kernels, and a long burst of prefetches would stall.
        piece_depth_(plan.feed == Feed::by_piece ? std::min(plan.block_depth, 128 * panels_) : plan.block_depth) {
    const bool one_pass = problem.a.cols <= plan.block_depth;
    sums_ = Tile::uninitialised(scratch_, one_pass ? plan.row_group : rows.size(), panels_ * width_ + Tile::kPadding);
    if (plan.feed != Feed::in_place) {
      converted_ = Tile::uninitialised(scratch_, plan.feed == Feed::by_group ? plan.row_group : kMostRows,
                                       piece_depth_ / (plan.a_as_pairs ? 2 : 1) + Tile::kPadding);
    }
    if (problem.packed_transposed) unpacked_ = Tile::uninitialised(scratch_, kPanelWidth, ceil_div(cols.size(), 2));
    if (plan.route != Route::as_packed) {
      panel_bytes_ = plan.block_depth * width_ * plan.element_bytes;
      own_panels_ = scratch_.take<std::byte>(panels_ * panel_bytes_);
    }
  }

  void compute() {
    const Index k = problem_.a.cols;
    Index start = 0;
    do {
      const Range depth{start, std::min(k, start + plan_.block_depth)};
      prepare_panels(depth);
      for (Index row = rows_.begin; row < rows_.end; row += plan_.row_group) {
        const Range group{row, std::min(rows_.end, row + plan_.row_group)};
        const Index first = depth.size() == k ? 0 : row - rows_.begin;
        const Tile sums{sums_[first], group.size(), cols_.size(), sums_.stride};
        if (k == 0) std::memset(sums.data, 0, sums.rows * sums.stride * sizeof(float));
        multiply(sums, group, depth);
        if (depth.end == k) finish_block(problem_, sums, row, cols_.begin);
      }
      start = depth.end;
    } while (start < k);
  }

 private:
  // Row k of one of the panels that `pack` made, whose depth is given.
  const std::byte* packed_row(Index panel, Index k, Index depth) const {
    const DType dtype = problem_.b.dtype;
    const Index row = panel * gemm::panel_depth(dtype, depth) + k;
    return static_cast<const std::byte*>(problem_.b.data) + row * kPanelWidth * size_of(dtype);
  }

  Tile own_panel(Index panel, Index first_word, Index words) const {
    return {reinterpret_cast<float*>(own_panels_ + panel * panel_bytes_) + first_word * width_, words, width_, width_};
  }

  void prepare_panels(Range depth) {
    const MatrixView& b = problem_.b;
    const Index first = cols_.begin / kPanelWidth;
    if (plan_.route == Route::as_packed) {
      first_panel_ = packed_row(first, depth.begin, b.rows);
      panel_bytes_ = packed_row(1, 0, b.rows) - packed_row(0, 0, b.rows);
      return;
    }
    first_panel_ = own_panels_;
    if (plan_.route == Route::widen) {
      for (Index panel = 0; panel < panels_; ++panel) {
        widen_panel(own_panel(panel, 0, depth.size()), packed_row(first + panel, depth.begin, b.rows), b.dtype,
                    depth.size());
      }
      return;
    }

    // Where b's rows are dense, a slab of them goes to all the panels at once, while the next is on its way.
    const bool by_rows = !problem_.packed_transposed && b.col_stride == 1;
    const Index slab = problem_.packed_transposed ? kPanelWidth : (by_rows ? kSlabRows : depth.size());
    for (Index k = depth.begin; k < depth.end; k += slab) {
      const Index height = std::min(slab, depth.end - k);
      for (Index row = k + slab; by_rows && row < std::min(k + 2 * slab, depth.end); ++row) {
        prefetch_row(b.col_range(cols_), row);
      }
      pack_slab(problem_.packed_transposed
                    ? transposed_panel(unpacked_, packed_row(k / kPanelWidth, 0, b.cols), b.dtype, height, cols_)
                    : b.block(k, cols_.begin, height, cols_.size()),
                k - depth.begin);
    }
  }

  void pack_slab(const MatrixView& slab, Index panel_row) const {
    const auto pack = plan_.route == Route::pack_pairs ? pack_pairs : pack_as_f32;
    for (Index panel = 0; panel < panels_; ++panel) {
      pack(own_panel(panel, panel_row / plan_.run, slab.rows),
           slab.col_range({panel * width_, std::min(slab.cols, (panel + 1) * width_)}));
    }
  }

  // The words that micro-kernels read for this part of `a`.
  MatrixView words_of(const MatrixView& a) const {
    if (plan_.feed == Feed::in_place) return plan_.a_as_pairs ? as_pairs(a) : a;
    if (plan_.a_as_pairs) {
      load_pairs(converted_, a);
    } else {
      load_tile(converted_, a);
      for (Index row = 0; row < a.rows && a.cols % plan_.run != 0; ++row) converted_[row][a.cols] = 0;
    }
    return converted_.corner(a.rows, converted_.cols);
  }

  void multiply(const Tile& sums, Range rows, Range depth) const {
    if (depth.size() == 0) return;
    const bool by_group = plan_.feed == Feed::by_group;
    const MatrixView group = by_group ? words_of(problem_.a.row_range(rows).col_range(depth)) : MatrixView{};
    const Index most = most_rows(width_ / kLanes);
    for (Index row = rows.begin, height = 0; row < rows.end; row += height) {
      height = next_height(rows.end - row, most);
      const Range in_group{row - rows.begin, row - rows.begin + height};
      for (Index k = depth.begin; k < depth.end; k += piece_depth_) {
        const Index length = std::min(piece_depth_, depth.end - k);
        const MatrixView words =
            by_group ? group.row_range(in_group) : words_of(problem_.a.block(row, k, height, length));
        const MatrixView next = by_group ? share_of_next_group(rows, depth, in_group)
                                         : next_piece({row, row + height}, depth, {k, k + length});
        multiply_piece(sums[in_group.begin], words, {k, k + length}, k - depth.begin, next);
      }
    }
  }

  // What to prefetch during one piece: rows of a matrix that are dense, or none.
  MatrixView next_piece(Range rows, Range depth, Range piece) const {
    if (problem_.a.col_stride != 1 || (plan_.feed == Feed::in_place && panels_ == 1)) return {};
    const bool row_goes_on = piece.end < depth.end;
    const Index row = row_goes_on ? rows.begin : rows.end;
    return problem_.a.block(std::min(row, rows_.end - 1), row_goes_on ? piece.end : depth.begin,
                            std::min<Index>(most_rows(width_ / kLanes), rows_.end - row), piece.size());
  }

  MatrixView share_of_next_group(Range rows, Range depth, Range done) const {
    if (rows.end == rows_.end) return {};
    MatrixView next =
        problem_.a.row_range({rows.end, std::min(rows_.end, rows.end + plan_.row_group)}).col_range(depth);
    if (next.col_stride != 1) next = next.transposed();
    if (next.col_stride != 1) return {};
    return next.row_range({next.rows * done.begin / rows.size(), next.rows * done.end / rows.size()});
  }

  // Multiplies a few rows of `a`, at this depth, by every panel, from `panel_row` on.
  void multiply_piece(float* sums, const MatrixView& words, Range depth, Index panel_row,
                      const MatrixView& next) const {
    MicroTile micro{.c = sums,
                    .c_stride = sums_.stride,
                    .a = words.data,
                    .a_row_stride = words.row_stride,
                    .a_col_stride = 1,
                    .b = nullptr,
                    .b_stride_bytes = width_ * plan_.element_bytes * plan_.run,
                    .steps = ceil_div(depth.size(), plan_.run),
                    .update = depth.begin == 0 ? tile::Update::overwrite : tile::Update::add};
    const Index next_bytes = next.cols * size_of(next.dtype);
    const Index bytes_per_panel = round_up(ceil_div(next_bytes, panels_), kCacheLine);
    for (Index panel = 0; panel < panels_; ++panel, micro.c += width_) {
      const Index end = std::min(next_bytes, (panel + 1) * bytes_per_panel);
      for (Index offset = panel * bytes_per_panel; offset < end; offset += kCacheLine) {
        for (Index row = 0; row < next.rows; ++row) simd::prefetch(next.at(row, 0), offset);
      }
      const Index vectors = ceil_div(std::min(width_, cols_.size() - panel * width_), kLanes);
      micro.b = first_panel_ + panel * panel_bytes_ + panel_row * width_ * plan_.element_bytes;
      plan_.kernels[plan_.full_width_only ? 0 : vectors - 1][words.rows - 1](micro);
    }
  }

  const Problem& problem_;
  const Plan& plan_;
  Range rows_;
  Range cols_;
  Index width_;
  Index panels_;
  Index piece_depth_;
  Scratch scratch_;
  Tile sums_;
  Tile converted_;
  Tile unpacked_;
  std::byte* own_panels_ = nullptr;
  const std::byte* first_panel_ = nullptr;
  Index panel_bytes_ = 0;
};

void run_blocked(const Problem& problem) {
  const Plan plan = make_plan(problem);
  parallel_for(plan.row_blocks * plan.col_blocks, [&](Index task) {
    const Range rows = share(problem.c.rows, plan.row_blocks, task / plan.col_blocks, kLanes);
    const Range cols = share(problem.c.cols, plan.col_blocks, task % plan.col_blocks, kPanelWidth);
    Block(problem, plan, rows, cols).compute();
  });
}

// A weight that lies as [N, K] is then streamed, and only the activations are packed.
void run_transposed(const Problem& problem) { run_blocked(problem.transposed()); }

}  // namespace

constinit const gemm::Instance blocked_transposed = {
    "blocked_transposed",
    [](const Problem& problem) -> const char* { return problem.b_is_packed ? "b is packed" : nullptr; },
    [](const Problem& problem) {
      // A transposed `a` that meets few columns would take as long to rearrange as to multiply.
      if (problem.a.row_stride == 1 && problem.c.cols <= kThin && problem.c.rows > kMostBlockCols) return true;
      // With more rows, transposing c costs more than packing b.
      return problem.b.row_stride == 1 && problem.c.rows <= std::min(kMostBlockCols, problem.c.cols);
    },
    run_transposed,
};

constinit const gemm::Instance blocked = {
    "blocked",
    [](const Problem&) -> const char* { return nullptr; },
    [](const Problem&) { return true; },
    run_blocked,
};

}  // namespace tegula::TEGULA_ISA
