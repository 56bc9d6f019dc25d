#pragma once

// The kernels that the generator instantiates. An instance is a struct with a `Cube`, and these constants:
//   kBand, kBandsGoDown       the swizzle
//   kGroups
//   kRepacksA, kRepacksB      whether they come in panels
//   kShuffles                 whether each core starts its sums at another block of terms

#include "gemm/ascend/product.h"
#include "npu/pipeline.h"

namespace tegula::npu {

// Tiles that run at the same time should share operands in the cache. So they are numbered along bands that are a few
// tiles thick, there and back.
template <class Instance>
AICORE inline Piece swizzled(const Pieces& tiles, Index index) {
  const Index length = Instance::kBandsGoDown ? tiles.down() : tiles.across();
  const Index band = index / (Instance::kBand * length), within = index % (Instance::kBand * length);
  const Index thickness = least(Instance::kBand, tiles.count() / length - band * Instance::kBand);
  const Index along = band % 2 == 0 ? within / thickness : length - 1 - within / thickness;
  const Index aside = band * Instance::kBand + within % thickness;
  return Instance::kBandsGoDown ? tiles.at(along, aside) : tiles.at(aside, along);
}

template <class Instance>
class FloatProduct {
  using Cube = typename Instance::Cube;

 public:
  AICORE explicit FloatProduct(const Product& product) : product_(product) {}

  AICORE void run() {
    const Product& p = product_;
    if constexpr (Instance::kGroups == Groups::none) {
      for (Index item = 0; item < p.c.count(); ++item) multiply(p.c[item], p.a[item], p.b[item], p.depth);
    } else {
      const Index size = Instance::kGroups == Groups::m ? p.c.first.rows : p.depth;
      Index first = 0;
      for (Index group = 0; group < p.ends.cols; ++group) {
        const Index count = clamped_integer(p.ends, group, first, size) - first;
        if constexpr (Instance::kGroups == Groups::m) {
          multiply(p.c.first.row_range(first, count), p.a.first.row_range(first, count), p.b[group], p.depth);
        } else {
          multiply(p.c[group], p.a.first.col_range(first, count), p.b.first.row_range(first, count), count);
        }
        first += count;
      }
      // Rows that no group has are sums of nothing.
      if constexpr (Instance::kGroups == Groups::m) multiply(p.c.first.row_range(first, size - first), {}, {}, 0);
    }
  }

 private:
  // Tiles are dealt to the cores in turn, and the turn carries on into the next product.
  AICORE void multiply(const Matrix& c, const Matrix& a, const Matrix& b, Index depth) {
    const Pieces tiles = product_.tiles(c.rows);
    const Index blocks = pieces_in(depth, Cube::kDepth);
    for (; next_tile_ < tiles.count(); next_tile_ += get_block_num()) {
      const Piece tile = swizzled<Instance>(tiles, next_tile_);
      auto sum = cube_.sum();
      for (Index done = 0; done < blocks; ++done) {
        const Index block = Instance::kShuffles ? (done + get_block_idx()) % blocks : done;
        const Index term = block * Cube::kDepth, terms = least(Cube::kDepth, depth - term);
        sum.add(Instance::kRepacksA ? product_.a[block][{tile.row, 0, tile.rows, terms}]
                                    : a[{tile.row, term, tile.rows, terms}],
                Instance::kRepacksB ? product_.b[tile.col / Cube::kCols][{term, 0, terms, tile.cols}]
                                    : b[{term, tile.col, terms, tile.cols}]);
      }
      sum.store(c[tile]);
    }
    next_tile_ -= tiles.count();
  }

  const Product& product_;
  Cube cube_;
  Index next_tile_ = get_block_idx();
};

// The cube core passes exact tiles to its vector cores, which scale and round them.
template <class Instance>
struct ScaledProduct : Steps {
  using Cube = typename Instance::Cube;
  using Part = Block<16, 256>;

  struct Task : Rounds {
    Piece tile;
  };
  struct Blocks : Ub {
    Part x{*this};
    Line<Part::kCols> line{*this};
  };

  const Product& product;
  Blocks b = allocate<Blocks>();

  AICORE explicit ScaledProduct(const Product& arguments) : product(arguments) {}

  AICORE Task task(Index index) const { return {{1}, swizzled<Instance>(product.tiles(product.c.first.rows), index)}; }

  AICORE void multiply(Cube& cube, const Task& task, const Matrix& slot) const {
    const Piece tile = task.tile;
    cube.multiply(slot.corner(tile.rows, tile.cols), product.a.first.row_range(tile.row, tile.rows),
                  product.b.first.col_range(tile.col, tile.cols));
  }

  AICORE void finish(Io& io, const Task& task, const Matrix& slot) {
    for (const Piece piece : own_pieces<Part>(task.tile.rows, task.tile.cols)) {
      const Index row = task.tile.row + piece.row, col = task.tile.col + piece.col;
      io.load(b.x, slot[piece]);
      io.load(b.line, product.b_scale.col_range(col, piece.cols));
      mul(b.x, b.x, per_col(b.line));
      io.load(b.line, product.a_scale.col_range(row, piece.rows));
      mul(b.x, b.x, per_row(b.line));
      if (product.bias) {
        io.load(b.line, product.bias.col_range(col, piece.cols));
        add(b.x, b.x, per_col(b.line));
      }
      io.store(product.c.first[task.tile][piece], b.x);
    }
  }
};

}  // namespace tegula::npu
