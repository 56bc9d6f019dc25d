// The inverses that are made of products, as in cpu_products.cpp, and like those in fp32 throughout. The vector cores
// only mask and convert. The cube core adds a matrix by multiplying it by I, so it needs them for nothing in between.

#include "linear_attention/tri_inv/ascend.h"

#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/chunks.h"
#include "npu/pipeline.h"

namespace tegula::npu {

struct Inversion : Steps {
  using Cube = SmallCube;
  using Slot = InverseByProducts::Slot;
  using Part = Block<32, InverseByProducts::kTile>;
  static constexpr int kTile = InverseByProducts::kTile;

  struct Task : Rounds {
    Tokens chunk;
  };
  struct Blocks : Ub {
    Part m{*this}, depth{*this}, identity{*this}, level{*this};
    Line<kTile> rows{*this}, cols{*this};
  };

  const InverseByProducts& inverse;
  ChunkWalk walk{inverse.chunks};
  Blocks b = allocate<Blocks>();

  AICORE explicit Inversion(const InverseByProducts& arguments) : inverse(arguments) {}

  AICORE Task task(Index index) {
    const Tokens chunk = walk.chunk(index / inverse.m.inner, index % inverse.m.inner);
    return {{chunk.count > 0}, chunk};
  }

  // How many blocks of this size each element lies inside the triangle.
  AICORE void find_depths(Piece piece, Index block = 1) {
    number_blocks(b.rows, piece.row, piece.rows, block);
    number_blocks(b.cols, piece.col, piece.cols, block);
    differences(b.depth, b.rows, b.cols);
    if (inverse.part == MatrixPart::upper) mul(b.depth, b.depth, -1.0f);
  }

  AICORE static void number_blocks(Line<kTile>& to, Index first, Index count, Index block) {
    count_up(to, first, count);
    if (block == 1) return;
    mul(to, to, 1.0f / static_cast<float>(block));
    round(to, to, pto::RoundMode::CAST_FLOOR);
  }

  AICORE Index steps(Index n) const {
    Index doublings = 0;
    while (Index{2} << doublings < n) ++doublings;
    return inverse.method == InverseMethod::newton_schulz ? inverse.steps : doublings;
  }

  // An iteration moves X from one matrix to the other, and must end in `x`.
  AICORE bool starts_in_other(Index n) const { return inverse.method != InverseMethod::recursive && steps(n) % 2 == 1; }

  AICORE void prepare(Io& io, const Task& task, const Slot& slot) {
    const Index n = task.chunk.count;
    for (const Piece piece : own_pieces<Part>(n, n)) {
      io.load(b.m, task.chunk.in(inverse.m)[piece]);
      mul(b.m, b.m, -1.0f);
      find_depths(piece);
      if (inverse.part != MatrixPart::whole) keep_where(b.m, b.m, b.depth, pto::CmpMode::GT);
      fill(b.identity.shaped(piece.rows, piece.cols), 1);
      keep_where(b.identity, b.identity, b.depth, pto::CmpMode::EQ);
      if (piece.row < kTile && piece.col == 0) io.store(slot.identity[piece], b.identity);

      if (inverse.method == InverseMethod::newton_schulz) sub(b.m, b.m, b.identity);
      io.store(slot.negated[piece], b.m);
      if (inverse.method == InverseMethod::recursive) split_into_levels(io, slot, piece, n);
      if (inverse.method == InverseMethod::newton_schulz) {
        mul(b.m, b.identity, 1 / inverse.scale);
      } else {
        add(b.m, b.m, b.identity);
      }
      io.store((starts_in_other(n) ? slot.other_x : slot.x)[piece], b.m);
    }
  }

  // It leaves what lies in diagonal blocks of two rows, which is its own inverse's triangle.
  AICORE void split_into_levels(Io& io, const Slot& slot, Piece piece, Index n) {
    if (piece.row / kTile != piece.col / kTile) return fill(b.m, 0);
    for (int level = InverseByProducts::kMaskedLevels - 1; level >= 0; --level) {
      if (2 << level >= n) continue;
      find_depths(piece, 2 << level);
      keep_where(b.level, b.m, b.depth, pto::CmpMode::NE);
      keep_where(b.m, b.m, b.depth, pto::CmpMode::EQ);
      io.store(slot.levels[{piece.row, Index{level} * kTile, piece.rows, piece.cols}], b.level);
    }
  }

  // c = addend + a b
  AICORE static void multiply_add(Cube& cube, const Slot& slot, const Matrix& c, const Matrix& addend, const Matrix& a,
                                  const Matrix& b) {
    for (const Piece tile : Cube::tiles_of(c)) {
      auto sum = cube.sum();
      sum.add(a.row_range(tile.row, tile.rows), b.col_range(tile.col, tile.cols));
      const Matrix identity = slot.identity.corner(tile.cols, tile.cols);
      if (addend || tile.row == tile.col) sum.add(addend ? addend[tile] : identity, identity);
      sum.store(c[tile]);
    }
    Cube::await_stores();
  }

  AICORE void multiply(Cube& cube, const Task& task, const Slot& slot) const {
    const Index n = task.chunk.count;
    if (inverse.method == InverseMethod::recursive) return merge(cube, slot, n);
    Matrix x = slot.x.corner(n, n), next = slot.other_x.corner(n, n);
    Matrix negated = slot.negated.corner(n, n), factor = slot.product.corner(n, n);
    if (starts_in_other(n)) exchange(x, next);
    for (Index step = 0; step < steps(n); ++step, exchange(x, next)) {
      if (inverse.method == InverseMethod::newton_schulz) {
        multiply_add(cube, slot, factor, {}, negated, x);  // the residual: no addend stands for I
      } else {
        if (step > 0) exchange(negated, factor);
        cube.multiply(factor, negated, negated);
        Cube::await_stores();
      }
      multiply_add(cube, slot, next, x, x, factor);
    }
  }

  AICORE static void exchange(Matrix& a, Matrix& b) {
    const Matrix first = a;
    a = b, b = first;
  }

  // Each level doubles the diagonal blocks of X that are inverted. In a lower triangle, X21 = X22 (-M21) X11.
  AICORE void merge(Cube& cube, const Slot& slot, Index n) const {
    // Within a tile, one product with the level's masked copy serves all the blocks: X = X (I + masked X).
    for (Index first = 0; first < n; first += kTile) {
      const Piece tile{first, first, least(kTile, n - first), least(kTile, n - first)};
      for (Index level = 0; 2 << level < tile.rows; ++level) {
        const Matrix masked = slot.levels[{first, level * kTile, tile.rows, tile.cols}];
        multiply_add(cube, slot, slot.product[tile], {}, masked, slot.x[tile]);
        cube.multiply(slot.x[tile], slot.x[tile], slot.product[tile]);
        Cube::await_stores();
      }
    }
    for (Index size = kTile; size < n; size *= 2) {
      for (Index first = 0; first + size < n; first += 2 * size) {
        const Index second = first + size, rest = least(size, n - second);
        const Piece corner =
            inverse.part == MatrixPart::upper ? Piece{first, second, size, rest} : Piece{second, first, rest, size};
        cube.multiply(slot.product[corner], slot.negated[corner],
                      slot.x[{corner.col, corner.col, corner.cols, corner.cols}]);
        Cube::await_stores();
        cube.multiply(slot.x[corner], slot.x[{corner.row, corner.row, corner.rows, corner.rows}], slot.product[corner]);
      }
      Cube::await_stores();
    }
  }

  AICORE void finish(Io& io, const Task& task, const Slot& slot) {
    const Index n = task.chunk.count;
    const Matrix out = task.chunk.in(inverse.out);
    for (const Piece piece : own_pieces<Part>(n, n)) {
      io.load(b.m, slot.x[piece]);
      if (inverse.part != MatrixPart::whole) {
        // An overflow turns the zeros next to the diagonal into NaN.
        find_depths(piece);
        keep_where(b.m, b.m, b.depth, pto::CmpMode::GE);
      }
      io.store(out[piece], b.m);
    }
    clear_own_rows(io, out.col_range(n, out.cols - n), b.m);
  }
};

AICORE inline void inverse_by_products(const InverseByProducts& inverse) { run_pipeline<Inversion>(inverse); }

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(mixed, inverse_by_products, InverseByProducts);
