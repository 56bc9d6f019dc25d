#include <algorithm>

#include "tile/micro_kernel.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

// How many cache lines memory delivers during this many multiply-adds. Asking for more would only stall the core.
constexpr Index lines_hidden_by(Index products) {
  return std::min<Index>(ceil_div(products, 512), kHasFewFillBuffers ? 10 : 64);
}

// Walks down one strip of b at a time, which therefore stays in the first-level cache.
template <class Format>
void multiply_as(const Tile& c, const MatrixView& a, const Tile& b, tile::Update update, Prefetcher* ahead) {
  MicroTile micro{nullptr, c.stride, nullptr, a.row_stride, a.col_stride, nullptr, b.stride * Index{sizeof(float)},
                  a.cols,  update};
  for (Index col = 0; col < b.cols; col += Index{kMostVectors} * simd::kLanes) {
    const Index vectors = std::min<Index>(ceil_div(b.cols - col, simd::kLanes), kMostVectors);
    const auto& kernels = kKernels<Format>[vectors - 1];
    micro.b = b.data + col;
    for (Index row = 0, height = 0; row < a.rows; row += height) {
      height = next_height(a.rows - row, most_rows(vectors));
      micro.c = c[row] + col;
      micro.a = static_cast<const float*>(a.data) + row * a.row_stride;
      if (update.kind == tile::Update::scale_and_add) micro.update.row_scales = update.row_scales + row;
      if (update.addend != nullptr) micro.update.addend = update.addend + row * c.stride + col;
      if (ahead != nullptr) ahead->fetch(lines_hidden_by(height * vectors * simd::kLanes * a.cols));
      kernels[height - 1](micro);
    }
  }
}

#ifdef TEGULA_HAS_BF16
void multiply_pairs(const Tile& c, const Tile& a, const Tile& b) { multiply_as<Bf16DotFormat>(c, a, b, {}, nullptr); }
#else
constexpr PairProduct* multiply_pairs = nullptr;
#endif

}  // namespace

void multiply_tiles(const Tile& c, const MatrixView& a, const Tile& b, tile::Update update, Prefetcher* ahead) {
  multiply_as<F32Format>(c, a, b, update, ahead);
}

constinit PairProduct* const pair_product = multiply_pairs;

}  // namespace tegula::TEGULA_ISA
