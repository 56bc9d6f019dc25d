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

template <class Move>
void for_each_run(const Tile& tile, const TensorView& tensor, Range rows, Range cols, Move move) {
  for (Index done = 0; done < rows.size();) {
    const MatrixView run = tensor.row_run({rows.begin + done, rows.end}).col_range(cols);
    move(tile.row_range({done, done + run.rows}), run);
    done += run.rows;
  }
}

}  // namespace

void load(const Tile& tile, const MatrixView& source) { for_active_isa(kRoutines).load(tile, source); }

void store(const MatrixView& destination, const Tile& tile) { for_active_isa(kRoutines).store(destination, tile); }

void load_rows(const Tile& tile, const TensorView& source, Range rows, Range cols) {
  for_each_run(tile, source, rows, cols, load);
}

void store_rows(const TensorView& destination, Range rows, Range cols, const Tile& tile) {
  for_each_run(tile, destination, rows, cols, [](const Tile& part, const MatrixView& run) { store(run, part); });
}

void mma(const Tile& c, const MatrixView& a, const Tile& b, Update update) {
  for_active_isa(kRoutines).mma(c, a, b, update);
}

}  // namespace tegula::tile
