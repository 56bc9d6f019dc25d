#pragma once

// What the blocked loops need to know of a pair of types: a micro-kernel, the packing that feeds it, and an epilogue.

#include "gemm/problem.h"
#include "tile/micro_kernel.h"

namespace tegula::TEGULA_ISA {

// Part of b as a micro-kernel reads it: panels of `width` columns, each a row of vectors for every step.
struct Panels {
  std::byte* data;
  Index width;
  Index panel_stride;  // in bytes
  Index step_stride;   // in bytes

  // For steps of one 32-bit word in each column.
  Tile words(Index panel, Index first_step, Index steps) const {
    return {reinterpret_cast<float*>(data + panel * panel_stride + first_step * step_stride), steps, width, width};
  }
};

struct Recipe {
  // By vectors - 1, and then by rows - 1. With `full_width_only`, there is one entry, for kMostVectors.
  const std::array<MicroKernel*, kMostRows>* kernels;
  bool full_width_only = false;
  Index run = 1;         // values of k in one step of the micro-kernel
  Index step_bytes = 4;  // of a panel, for each column
  Index a_run = 1;       // values of k in each word of `a`
  // Blocks of the depth start at multiples of this.
  Index depth_unit = 32;
  // The scratch memory that the three functions take, at most.
  Index workspace = 0;

  // Whether the micro-kernel could read `a` where it lies, as words of `a_run` neighbours in a row.
  bool reads_a = false;
  // Otherwise this makes its words. The loops clear the words that pad the last step.
  void (*pack_a)(const Tile& words, const MatrixView& a) = nullptr;
  // Fills the panels from this part of b, with zeros past its columns and its depth. If b is packed, `cols` starts a
  // panel, and the widths agree. Null stands for a packed b that is read where it lies.
  void (*pack_b)(const Panels& panels, const gemm::Problem& problem, Range depth, Range cols) = nullptr;
  // As finish_block, for sums in the micro-kernel's own type.
  void (*finish)(const gemm::Problem& problem, const Tile& sums, Index row, Index col) = nullptr;
};

// All but the packing of b, for panels of fp32 or, on a CPU that multiplies them, of bf16 pairs.
Recipe f32_recipe(const MatrixView& a);
Recipe bf16_pairs_recipe(const MatrixView& a);

// For any product. That of a batch or of groups serves each of its items too.
Recipe recipe_for(const gemm::Problem& problem);

}  // namespace tegula::TEGULA_ISA
