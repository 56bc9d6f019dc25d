#pragma once

#include "core/isa.h"
#include "tile/tile.h"

namespace tegula {
using PairProduct = void(const Tile& c, const Tile& a, const Tile& b);
}

// Each instruction set's copy of the tile functions. Code in libtegula that is compiled for one set calls them
// directly.
#define TEGULA_DECLARE_TILE_ROUTINES(set, ...)                                                                    \
  namespace tegula::set {                                                                                         \
  void load_tile(const Tile& tile, const MatrixView& source);                                                     \
  void store_tile(const MatrixView& destination, const Tile& tile);                                               \
  void multiply_tiles(const Tile& c, const MatrixView& a, const Tile& b, tile::Update update, Prefetcher* ahead); \
  extern PairProduct* const pair_product; /* null if the set has none */                                          \
  }
TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_TILE_ROUTINES, )
#undef TEGULA_DECLARE_TILE_ROUTINES
