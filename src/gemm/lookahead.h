#pragma once

#include <algorithm>

#include "gemm/recipe.h"

namespace tegula::TEGULA_ISA {

// The memory that is fetched while a few rows of `a` pass a block's panels. What has no gaps is fetched inside the
// micro-kernels, evenly. Other rows come in bursts between them.
class Lookahead {
 public:
  Lookahead() = default;

  // Rows that are dense, for micro-kernels of this many steps.
  Lookahead(const MatrixView& rows, Index panels, Index steps) {
    const Index row_bytes = rows.cols * size_of(rows.dtype);
    if (rows.row_stride != rows.cols) {
      rows_ = rows;
      panel_stride_ = round_up(ceil_div(row_bytes, panels), kCacheLine);
    } else if (rows.rows > 0) {
      base_ = rows.data;
      panels_ = std::clamp<Index>(rows.rows * row_bytes / (steps * kLeastStride), 1, panels);
      step_stride_ = ceil_div(rows.rows * row_bytes, panels_ * steps);
      panel_stride_ = steps * step_stride_;
    }
  }

  // The share of micro-tile `tile`, of `tiles`, in the steps that start `offset` bytes into each of the panels.
  Lookahead(const Panels& panels, Index count, Index offset, Index steps, Index tile, Index tiles)
      : base_(panels.data),
        panel_stride_(panels.panel_stride),
        step_stride_(std::clamp(ceil_div(panels.step_stride, tiles), kLeastStride, kCacheLine)) {
    offset_ = offset + tile * steps * step_stride_;
    if (tile * step_stride_ < panels.step_stride) panels_ = count;
  }

  bool is_stream() const { return panels_ > 0; }

  // Call it before each panel's micro-kernel.
  void fetch(Index panel, MicroTile& micro) const {
    const Index begin = panel * panel_stride_;
    micro.ahead = panel < panels_ ? base_ : nullptr;
    micro.ahead_offset = offset_ + begin;
    micro.ahead_stride = step_stride_;
    const Index end = std::min(rows_.cols * size_of(rows_.dtype), begin + panel_stride_);
    for (Index offset = begin; offset < end; offset += kCacheLine) {
      for (Index row = 0; row < rows_.rows; ++row) simd::prefetch(rows_.at(row, 0), offset);
    }
  }

 private:
  // Asking again and again for a line that is on its way slows the micro-kernel by a third.
  static constexpr Index kLeastStride = 32;

  MatrixView rows_;
  const void* base_ = nullptr;
  Index offset_ = 0;
  Index panels_ = 0;  // that stream
  Index panel_stride_ = 0;
  Index step_stride_ = 0;
};

}  // namespace tegula::TEGULA_ISA
