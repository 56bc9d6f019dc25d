// Large matrices, in tiles. Launch k takes the inverse's row of tiles k - 1 out of all the rows below it, and finishes
// row k. Between launches, the tiles wait in fp32 scratch memory.

#include "cuda/launch.cuh"
#include "linear_attention/tri_inv/cuda_sweep.cuh"

namespace tegula::cuda {
namespace {

constexpr int kTile = 64;
using TileStrip = Strip<kTile, 32, 4>;
using Block = Panels<kTile, false>;
using Triangle = Panels<kTile, true>;
constexpr int kThreads = kTile / TileStrip::kWidth * kWarp;
constexpr Index kRowQuads = kTile / kQuad;
constexpr Index kOwnStride = TileStrip::kGroups * kRowQuads;
constexpr Index kTileQuads = kTile * kRowQuads;
constexpr int kSharedQuads = Block::kQuads + Triangle::kQuads + TileStrip::kOverrun;
// Matrices take turns beyond this.
constexpr Index kScratchBytes = Index{1} << 27;

// Counts the tiles on and below the diagonal, row by row.
constexpr Index tiles_before(Index row) { return row * (row + 1) / 2; }

struct Stage {
  Quad* scratch;
  Index first_matrix;
  int tiles;     // along a side
  int finishes;  // the row of tiles
};

template <class Form>
__global__ void __launch_bounds__(kThreads) advance(const __grid_constant__ Squares squares, Stage stage) {
  // The tiles to finish take longest, and come first. Each has a column of others below it, except the diagonal's.
  const int finishes = stage.finishes;
  const unsigned per_matrix = (stage.tiles - finishes) * finishes + 1;
  const unsigned matrices = gridDim.x / per_matrix;
  const unsigned matrix = blockIdx.x % matrices;
  const int below_diagonal = static_cast<int>(blockIdx.x / matrices) - 1;
  const int down = below_diagonal < 0 ? finishes : finishes + below_diagonal / finishes;
  const int across = below_diagonal < 0 ? finishes : below_diagonal % finishes;
  const Square<Form> square(squares, stage.first_matrix + matrix);
  if (square.is_empty()) return;

  Quad* const block = shared_memory<Quad>();
  Quad* const triangle = block + Block::kQuads;
  const int thread = static_cast<int>(threadIdx.x);
  if (across < down) Block::fill<kThreads>(block, thread, square, down * kTile, (finishes - 1) * kTile);
  if (down == finishes) Triangle::fill<kThreads>(triangle, thread, square, down * kTile, down * kTile);

  const int own_row = TileStrip::own_row();
  const int own_col = warp_index() * TileStrip::kWidth + TileStrip::own_col();
  const auto tile_in_row = [&](int row) {
    return stage.scratch + (matrix * tiles_before(stage.tiles) + tiles_before(row) + across) * kTileQuads +
           own_col / kQuad;
  };
  Quad* own = tile_in_row(down) + own_row * kRowQuads;
  TileStrip strip;
  if (across == down) strip.start_as_identity(square, warp_index() * TileStrip::kWidth);
  if (across < finishes - 1) {
    TEGULA_UNROLL
    for (int i = 0; i < TileStrip::kOwnRows; ++i) strip.rows[i] = own[i * kOwnStride];
  }
  __syncthreads();

  if (across < down) {
    const Quad* const finished = tile_in_row(finishes - 1);
    const auto known_at = [&](int panel) {
      const Quad* const first = finished + panel * kRowQuads * kQuad;
      return std::array{first[0], first[kRowQuads], first[2 * kRowQuads], first[3 * kRowQuads]};
    };
    std::array<Quad, kQuad> next = known_at(0);
    TEGULA_NO_UNROLL
    for (int panel = 0; panel < Block::kCount; ++panel) {
      const std::array<Quad, kQuad> known = next;
      if (panel + 1 < Block::kCount) next = known_at(panel + 1);
      const Quad* const factors = block + Block::place(panel, own_row);
      TEGULA_UNROLL
      for (int i = 0; i < TileStrip::kOwnRows; ++i) {
        strip.rows[i] = TileStrip::less_product(strip.rows[i], factors[Index{i} * TileStrip::kGroups], known);
      }
    }
  }

  if (down > finishes) {
    TEGULA_UNROLL
    for (int i = 0; i < TileStrip::kOwnRows; ++i) own[i * kOwnStride] = strip.rows[i];
    return;
  }
  const int row = down * kTile + own_row;
  const int col = across * kTile + own_col;
  auto write = square.writer(row, col, TileStrip::kGroups);
  const Quad last = strip.sweep(triangle, 0, kTile, [&](const Quad& quad) {
    write(quad);
    *own = quad;
    own += kOwnStride;
  });
  square.mend_zeros(last, row, row + kTile, col, TileStrip::kGroups);
  if (across == down) return;
  auto write_mirrored = square.writer(across * kTile + own_row, down * kTile + own_col, TileStrip::kGroups);
  TEGULA_NO_UNROLL
  for (int i = 0; i < TileStrip::kOwnRows; ++i) write_mirrored(Quad{});
}

}  // namespace

void invert_by_tiles(const Squares& squares, Queue& queue) {
  const auto tiles = static_cast<int>(ceil_div(squares.size, kTile));
  const Index quads_each = tiles_before(tiles) * kTileQuads;
  const Index at_once = std::clamp<Index>(kScratchBytes / (quads_each * Index{sizeof(Quad)}), 1, squares.count);
  Quad* const scratch = queue.take<Quad>(at_once * quads_each);
  squares.with_form([&]<class Form>(Form) {
    for (Index first = 0; first < squares.count; first += at_once) {
      for (int row = 0; row < tiles; ++row) {
        const Index blocks = std::min(at_once, squares.count - first) * (Index{tiles - row} * row + 1);
        launch(queue, advance<Form>, {blocks, kThreads, kSharedQuads * sizeof(Quad)}, squares,
               {scratch, first, tiles, row});
      }
    }
  });
}

}  // namespace tegula::cuda
