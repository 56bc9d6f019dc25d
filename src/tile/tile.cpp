#include "tile/tile.h"

#include "tile/routines.h"

namespace tegula::tile {
namespace {

struct Routines {
  decltype(&tile::load) load;
  decltype(&tile::store) store;
  decltype(&tile::mma) mma;
};

#define TEGULA_TILE_ROUTINES(set, ...) Routines{set::load_tile, set::store_tile, set::multiply_tiles},
constexpr PerIsa<Routines> kRoutines = {TEGULA_FOR_EACH_ISA(TEGULA_TILE_ROUTINES, )};

}  // namespace

void load(const Tile& tile, const MatrixView& source) { for_active_isa(kRoutines).load(tile, source); }

void store(const MatrixView& destination, const Tile& tile) { for_active_isa(kRoutines).store(destination, tile); }

void mma(const Tile& c, const MatrixView& a, const Tile& b, Update update, Prefetcher* ahead) {
  for_active_isa(kRoutines).mma(c, a, b, update, ahead);
}

}  // namespace tegula::tile
