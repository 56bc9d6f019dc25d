#include "tile/tile.h"

#include "tile/pairs.h"
#include "tile/routines.h"

namespace tegula::tile {
namespace {

struct Routines {
  decltype(&tile::load) load;
  decltype(&tile::store) store;
  decltype(&tile::mma) mma;
  PairProduct* const* mma_pairs;
};

#define TEGULA_TILE_ROUTINES(set, ...) \
  Routines{set::load_tile, set::store_tile, set::multiply_tiles, &set::pair_product},
constexpr PerIsa<Routines> kRoutines = {TEGULA_FOR_EACH_ISA(TEGULA_TILE_ROUTINES, )};

}  // namespace

void load(const Tile& tile, const MatrixView& source) { for_active_isa(kRoutines).load(tile, source); }

void store(const MatrixView& destination, const Tile& tile) { for_active_isa(kRoutines).store(destination, tile); }

void mma(const Tile& c, const MatrixView& a, const Tile& b, Update update, Prefetcher* ahead) {
  for_active_isa(kRoutines).mma(c, a, b, update, ahead);
}

bool has_pairs() { return *for_active_isa(kRoutines).mma_pairs != nullptr; }

void mma_pairs(const Tile& c, const Tile& a, const Tile& b) { (*for_active_isa(kRoutines).mma_pairs)(c, a, b); }

}  // namespace tegula::tile
