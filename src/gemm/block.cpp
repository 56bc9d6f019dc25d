#include "gemm/block.h"

#include <algorithm>
#include <cstring>

#include "gemm/deep_integers.h"
#include "gemm/epilogue.h"
#include "gemm/lookahead.h"
#include "gemm/panel.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Instance;
using gemm::Problem;
using simd::kLanes;

// A rearranged group of rows shares the second-level cache with the packed block.
constexpr Index kMostGroupWords = 512;
// The next piece of `a` is fetched between micro-kernels, and a long burst of prefetches would stall.
constexpr Index kPieceDepthPerPanel = 128;

// How `a` reaches the micro-kernel: as it lies, packed one micro-tile's rows at a time, or a group of rows at a time.
enum class Feed : std::uint8_t { in_place, by_piece, by_group };

Feed choose_feed(const MatrixView& a, const Recipe& recipe, Packs packs) {
  const bool can_read = recipe.reads_a && a.cols % recipe.run == 0;
  // A micro-tile's rows of a transposed `a` use a sliver of each cache line, so the lines must stay for the next one.
  const bool stays = a.col_stride == 1 || (a.row_stride == 1 && (a.col_stride < 512 || a.cols <= kThin));
  if (can_read && (packs == Packs::never || (packs == Packs::natural && stays))) return Feed::in_place;
  return a.row_stride == 1 && a.col_stride != 1 ? Feed::by_group : Feed::by_piece;
}

// Pieces pace the prefetches, and scattered elements have none. Taken whole, their rows are summed in the same order as
// dense ones that are read in place.
bool is_only_gathered(const MatrixView& a, const Recipe& recipe) {
  return recipe.reads_a && gemm::layout_of(a) == gemm::Layout::any;
}

bool reads_b_in_place(const Problem& problem, Packs packs) {
  const MatrixView& b = problem.b;
  if (gemm::layout_of_b(problem) != gemm::Layout::row || b.dtype != DType::f32) return false;
  const bool is_a_panel = b.row_stride <= kPanelWidth && b.row_stride % kLanes == 0;
  return packs == Packs::never || (packs == Packs::natural && is_a_panel);
}

// A shallow product waits for its stores. They go fastest in long runs, a few rows at a time.
bool is_shallow(const Instance& instance, const Problem& problem) {
  return problem.a.cols <= kThin && problem.c.cols > instance.block.n && problem.c.col_stride == 1;
}

class Block {
 public:
  Block(const Instance& instance, const Problem& problem, Packing packing, Range rows, Range cols, Range depth)
      : problem_(problem),
        recipe_(recipe_for(problem)),
        feed_(choose_feed(problem.a, recipe_, packing.a)),
        rows_(rows),
        cols_(cols),
        depth_(depth),
        width_(gemm::layout_of_b(problem) == gemm::Layout::packed
                   ? kPanelWidth
                   : std::min<Index>(instance.tile_cols, round_up(cols.size(), kLanes))),
        height_(width_ == instance.tile_cols ? instance.tile_rows : most_rows(width_ / kLanes)),
        panel_count_(ceil_div(cols.size(), width_)),
        row_group_(is_shallow(instance, problem) ? height_ : kRowGroup),
        block_depth_(even_depth(instance.block.n * instance.block.k / (panel_count_ * width_))),
        piece_depth_(feed_ == Feed::by_piece && !is_only_gathered(problem.a, recipe_)
                         ? std::min(block_depth_, kPieceDepthPerPanel * panel_count_ * recipe_.a_run)
                         : block_depth_),
        reads_b_(reads_b_in_place(problem, packing.b)) {
    const bool is_one_pass = depth.size() <= block_depth_;
    sums_ = Tile::uninitialised(scratch_, is_one_pass ? std::min(row_group_, rows.size()) : rows.size(),
                                panel_count_ * width_ + Tile::kPadding);
    if (feed_ != Feed::in_place) {
      words_ = Tile::uninitialised(scratch_, feed_ == Feed::by_group ? row_group_ : height_,
                                   piece_depth_ / recipe_.a_run + Tile::kPadding);
    }
    const Index own_panels = reads_b_ ? 1 : (recipe_.pack_b != nullptr ? panel_count_ : 0);
    const Index step_stride = width_ * recipe_.step_bytes;
    const Index panel_stride = block_depth_ / recipe_.run * step_stride;
    own_ = {scratch_.take<std::byte>(own_panels * panel_stride), width_, panel_stride, step_stride};
  }

  void compute() {
    Index start = depth_.begin;
    do {
      const Range depth{start, std::min(depth_.end, start + block_depth_)};
      prepare_panels(depth);
      for (Index row = rows_.begin; row < rows_.end; row += row_group_) {
        const Range group{row, std::min(rows_.end, row + row_group_)};
        const Index first = depth.size() == depth_.size() ? 0 : row - rows_.begin;
        const Tile sums{sums_[first], group.size(), cols_.size(), sums_.stride};
        if (depth.size() == 0) {
          std::memset(sums.data, 0, sums.rows * sums.stride * sizeof(float));
        } else {
          multiply(sums, group, depth);
        }
        if (depth.end == depth_.end) recipe_.finish(problem_, sums, row, cols_.begin);
      }
      start = depth.end;
    } while (start < depth_.end);
  }

 private:
  // Blocks of nearly one depth, of which none is much deeper than `most`.
  Index even_depth(Index most) const {
    if (feed_ == Feed::by_group) most = std::min(most, kMostGroupWords * recipe_.a_run);
    const Index blocks = std::max<Index>(ceil_div(depth_.size(), std::max<Index>(most, 1)), 1);
    return round_up(ceil_div(depth_.size(), blocks), recipe_.depth_unit);
  }

  void prepare_panels(Range depth) {
    if (depth.size() == 0) return;
    const MatrixView& b = problem_.b;
    panels_ = own_;
    if (reads_b_) {
      const Index bytes = size_of(b.dtype);
      panels_ = {static_cast<std::byte*>(b.at(depth.begin, cols_.begin)), width_, width_ * bytes, b.row_stride * bytes};
      // The micro-kernel reads whole vectors.
      const Range last{cols_.begin + (panel_count_ - 1) * width_, cols_.end};
      if (has_ragged_panel()) recipe_.pack_b(own_, problem_, depth, last);
    } else if (recipe_.pack_b != nullptr) {
      recipe_.pack_b(own_, problem_, depth, cols_);
    } else {
      panels_.panel_stride = ceil_div(b.rows, recipe_.run) * own_.step_stride;
      panels_.data = static_cast<std::byte*>(b.data) + cols_.begin / width_ * panels_.panel_stride +
                     depth.begin / recipe_.run * own_.step_stride;
    }
  }

  bool has_ragged_panel() const { return reads_b_ && cols_.size() % kLanes != 0; }

  // The words that micro-kernels read for this part of `a`.
  MatrixView words_of(const MatrixView& a) const {
    const Index count = ceil_div(a.cols, recipe_.a_run);
    if (feed_ == Feed::in_place) return {a.data, DType::f32, a.rows, count, a.row_stride / recipe_.a_run, a.col_stride};
    recipe_.pack_a(words_, a);
    const Index padded = round_up(a.cols, recipe_.run) / recipe_.a_run;
    for (Index row = 0; row < a.rows && count < padded; ++row) std::fill_n(words_[row] + count, padded - count, 0.0f);
    return words_.corner(a.rows, count);
  }

  void multiply(const Tile& sums, Range rows, Range depth) const {
    const bool by_group = feed_ == Feed::by_group;
    const MatrixView group = by_group ? words_of(problem_.a.row_range(rows).col_range(depth)) : MatrixView{};
    for (Index row = rows.begin, height = 0; row < rows.end; row += height) {
      height = next_height(rows.end - row, height_);
      const Range in_group{row - rows.begin, row - rows.begin + height};
      for (Index k = depth.begin; k < depth.end; k += piece_depth_) {
        const Index length = std::min(piece_depth_, depth.end - k);
        const MatrixView words =
            by_group ? group.row_range(in_group) : words_of(problem_.a.block(row, k, height, length));
        const Range piece{k, k + length};
        const Index steps = ceil_div(length, recipe_.run);
        Lookahead ahead = next_block_of_b(row, depth, piece);
        if (!ahead.is_stream()) {
          ahead = {
              by_group ? share_of_next_group(rows, depth, in_group) : next_piece({row, row + height}, depth, piece),
              panel_count_, steps};
        }
        // With one panel, a burst would only stall the one micro-kernel.
        if (!ahead.is_stream() && feed_ == Feed::in_place && panel_count_ == 1) ahead = {};
        multiply_piece(sums[in_group.begin], words, piece, (k - depth.begin) / recipe_.run, ahead);
      }
    }
  }

  // What to prefetch during one piece: rows of a matrix that are dense, or none.
  MatrixView next_piece(Range rows, Range depth, Range piece) const {
    if (problem_.a.col_stride != 1) return {};
    const bool row_goes_on = piece.end < depth.end;
    const Index row = row_goes_on ? rows.begin : rows.end;
    return problem_.a.block(std::min(row, rows_.end - 1), row_goes_on ? piece.end : depth.begin,
                            std::min(height_, rows_.end - row), piece.size());
  }

  MatrixView share_of_next_group(Range rows, Range depth, Range done) const {
    if (rows.end == rows_.end) return {};
    const MatrixView next =
        problem_.a.row_range({rows.end, std::min(rows_.end, rows.end + row_group_)}).col_range(depth).transposed();
    return next.row_range({next.rows * done.begin / rows.size(), next.rows * done.end / rows.size()});
  }

  // Few rows would wait for memory in their first micro-tile, and leave it idle in the others. So each fetches a share
  // of the packed block that comes next: deeper in the same panels, or else at the top of the following ones.
  Lookahead next_block_of_b(Index row, Range depth, Range piece) const {
    if (recipe_.pack_b != nullptr || rows_.size() <= height_ || rows_.size() > kRowGroup) return {};
    const auto bytes_of = [&](Index length) { return length / recipe_.run * panels_.step_stride; };
    const Index next_block =
        depth.end < depth_.end ? bytes_of(depth.size()) : panel_count_ * panels_.panel_stride - bytes_of(depth.begin);
    return {panels_,
            panel_count_,
            next_block + bytes_of(piece.begin - depth.begin),
            ceil_div(piece.size(), recipe_.run),
            ceil_div(row - rows_.begin, height_),
            ceil_div(rows_.size(), height_)};
  }

  // Multiplies a few rows of `a`, at this depth, by every panel, from `first_step` on.
  void multiply_piece(float* sums, const MatrixView& words, Range depth, Index first_step,
                      const Lookahead& ahead) const {
    MicroTile micro{.c = sums,
                    .c_stride = sums_.stride,
                    .a = words.data,
                    .a_row_stride = words.row_stride,
                    .a_col_stride = words.col_stride,
                    .b = nullptr,
                    .b_stride_bytes = panels_.step_stride,
                    .steps = ceil_div(depth.size(), recipe_.run),
                    .update = depth.begin == depth_.begin ? tile::Update::overwrite : tile::Update::add};
    for (Index panel = 0; panel < panel_count_; ++panel, micro.c += width_) {
      ahead.fetch(panel, micro);
      micro.b = panels_.data + panel * panels_.panel_stride + first_step * panels_.step_stride;
      if (panel == panel_count_ - 1 && has_ragged_panel()) {
        micro.b = own_.data + first_step * own_.step_stride;
        micro.b_stride_bytes = own_.step_stride;
      }
      const Index vectors = ceil_div(std::min(width_, cols_.size() - panel * width_), kLanes);
      recipe_.kernels[recipe_.full_width_only ? 0 : vectors - 1][words.rows - 1](micro);
    }
  }

  const Problem& problem_;
  const Recipe recipe_;
  const Feed feed_;
  const Range rows_, cols_, depth_;
  const Index width_, height_;  // of a micro-tile
  const Index panel_count_;
  const Index row_group_;
  const Index block_depth_, piece_depth_;
  const bool reads_b_;
  Scratch scratch_;
  Tile sums_;
  Tile words_;
  Panels own_{};
  Panels panels_{};  // own_, or b where it lies
};

}  // namespace

void compute_block(const Instance& instance, const Problem& problem, Packing packing, Range rows, Range cols,
                   Range depth) {
  if (needs_wide_sums(problem)) {
    return compute_deep_block(problem, rows, cols, [&](const Problem& part) {
      compute_block(instance, part, packing, {0, part.c.rows}, {0, part.c.cols}, {0, part.a.cols});
    });
  }
  Block(instance, problem, packing, rows, cols, depth).compute();
}

gemm::Tiling tiling_of(const Instance& instance, const Problem& problem) {
  const Index cols = is_shallow(instance, oriented(instance, problem)) ? 2 * instance.block.n : instance.block.n;
  return {instance.block.m, cols / instance.tile_cols * instance.tile_cols, kLanes, instance.tile_cols,
          instance.is_transposed};
}

Index block_workspace(const Instance& instance, const Problem& problem) {
  constexpr Index kWord = sizeof(float);
  const Problem own = oriented(instance, problem);
  const Recipe recipe = recipe_for(own);
  const Index rows = std::min(own.c.rows, instance.block.m);
  const Index cols = std::min(round_up(own.c.cols, kPanelWidth) + kPanelWidth, tiling_of(instance, problem).most_cols);
  const Index padded_cols = cols + 2 * Tile::kPadding;
  const Index sums = rows * padded_cols * kWord;
  const Index area = std::min(own.a.cols * cols, instance.block.n * instance.block.k) + recipe.depth_unit * cols;
  const Index panels = area * std::max(kWord, recipe.step_bytes / recipe.run);
  const Index padding = recipe.depth_unit + 2 * Tile::kPadding;
  const Index deepest_word = std::min(own.a.cols, kMostGroupWords) + padding;
  const Index deepest_piece = is_only_gathered(own.a, recipe)
                                  ? std::min(own.a.cols, instance.block.n * instance.block.k / kLanes) + padding
                                  : kPieceDepthPerPanel * ceil_div(padded_cols, kLanes);
  const Index words = std::max(kRowGroup * deepest_word, kMostRows * deepest_piece);
  return sums + panels + words * kWord + kCacheLine + std::max(recipe.workspace, epilogue_workspace(kRowGroup, cols));
}

void run_in_blocks(const Instance& instance, const Problem& problem, Packing packing) {
  gemm::for_each_block(problem, tiling_of(instance, problem), [&](const Problem& item, Range rows, Range cols) {
    compute_block(instance, item, packing, rows, cols, {0, item.a.cols});
  });
}

}  // namespace tegula::TEGULA_ISA
