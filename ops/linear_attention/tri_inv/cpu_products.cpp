// The inverses that are made of matrix products, as suits a processor with a matrix unit. They work on N = -M, whose
// inverse is X = (I - N)^-1, and every matrix that they form has the same triangle as N.

#include <algorithm>
#include <utility>

#include "core/executor.h"
#include "linear_attention/tri_inv/cpu_methods.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

// The strict triangle outside of which a matrix is zero, if there is one.
MatrixPart occupied_part(const Tile& matrix) {
  const auto is_zero = [](const float* begin, const float* end) { return std::count(begin, end, 0.0f) == end - begin; };
  bool lower = true;
  bool upper = true;
  for (Index row = 0; row < matrix.rows; ++row) {
    lower = lower && is_zero(matrix[row] + row, matrix[row] + matrix.cols);
    upper = upper && is_zero(matrix[row], matrix[row] + row + 1);
  }
  return lower ? MatrixPart::lower : (upper ? MatrixPart::upper : MatrixPart::whole);
}

// A square tile, with the part of it that matters: the diagonal, and one triangle or both.
struct Square : Tile {
  MatrixPart part;

  // An odd number of cache lines to a row spreads a column over all sets of the cache.
  Square(Scratch& scratch, Index n, MatrixPart part)
      : Tile(zeros(scratch, n, (ceil_div(n, kPadding) | 1) * kPadding).corner(n, n)), part(part) {}

  Square as(MatrixPart other) const {
    Square same = *this;
    same.part = other;
    return same;
  }

  Tile block(Range height, Range width) const { return row_range(height).col_range(width); }
  Range columns_of(Range some) const {
    return {part == MatrixPart::upper ? some.begin : 0, part == MatrixPart::lower ? some.end : cols};
  }
  Range rows_of(Range some) const {
    return {part == MatrixPart::lower ? some.begin : 0, part == MatrixPart::upper ? some.end : rows};
  }

  // Multiplies the triangle by a factor, and zeroes the rest, which may hold NaN.
  void keep_triangle(float factor, bool with_diagonal) const {
    const F32 lanes = lane_numbers();
    for (Index row = 0; row < rows; ++row) {
      const Range kept = with_diagonal ? columns_of({row, row + 1}) : columns_of({row + 1, row});
      const auto begin = static_cast<float>(kept.begin);
      const auto end = static_cast<float>(kept.end);
      for (Index col = 0; col < cols; col += simd::kLanes) {
        const F32 places = lanes + static_cast<float>(col);
        // Adding zero leaves no negative zeros.
        const F32 values = simd::fma(simd::load((*this)[row] + col), simd::broadcast(factor), F32{});
        simd::store((*this)[row] + col, places >= begin ? (places < end ? values : F32{}) : F32{});
      }
    }
  }

  void add_to_diagonal(float value) const {
    for (Index row = 0; row < rows; ++row) (*this)[row][row] += value;
  }

  // this = function(this, other)
  template <class Function>
  void update(const Square& other, Function function) const {
    for (Index row = 0; row < rows; ++row) {
      const Range some = columns_of(piece({0, rows}, row / kBlock * kBlock, kBlock));
      float* values = (*this)[row] + some.begin;
      map_row(values, some.size(), function, values, other[row] + some.begin);
    }
  }
};

// c[rows, cols] = a[rows, depth] b[depth, cols], leaving out the blocks that lie outside any matrix's part.
void multiply(const Square& c, const Square& a, const Square& b, Range rows, Range cols, Range depth) {
  const Index groups = ceil_div(cols.size(), kGroup);
  const auto multiply_group = [&](Index index) {
    const Index longest_first = b.part == MatrixPart::upper ? groups - 1 - index : index;
    const Range group = piece(cols, cols.begin + longest_first * kGroup, kGroup);
    const Range reached = overlap(rows, c.rows_of(group));
    for (Index row = reached.begin; row < reached.end; row += kBlock) {
      const Range height = piece(reached, row, kBlock);
      const Range width = overlap(group, c.columns_of(height));
      const Range terms = overlap(depth, overlap(a.columns_of(height), b.rows_of(width)));
      tile::mma(c.block(height, width), a.block(height, terms), b.block(terms, width));
    }
  };
  constexpr Index kDepthWorthThreads = 128;
  if (depth.size() >= kDepthWorthThreads) return parallel_for(groups, multiply_group);
  for (Index index = 0; index < groups; ++index) multiply_group(index);
}

void multiply(const Square& c, const Square& a, const Square& b) {
  const Range all{0, c.rows};
  multiply(c, a, b, all, all, all);
}

class Inversion {
 public:
  Inversion(const MatrixView& m, MatrixPart part)
      : negated_(load_negated(m, part)), x_(another_square()), spare_(another_square()) {}

  // Inverts both halves of a diagonal block, and then merges them: in a lower triangle, X21 = X22 N21 X11.
  void recurse(Range block) const {
    const bool upper = x_.part == MatrixPart::upper;
    if (block.size() <= kBlock) {
      // Substitution takes M itself.
      const Tile m = spare_.block(block, block);
      for (Index row = 0; row < m.rows; ++row) scale_row(m[row], m.cols, negated_.block(block, block)[row], -1);
      return invert_block(x_.block(block, block), m, upper);
    }
    Range cols{block.begin, block.begin + round_up(ceil_div(block.size(), 2), kBlock)};
    Range rows{cols.end, block.end};
    if (upper) std::swap(rows, cols);
    recurse(cols);
    recurse(rows);
    multiply(spare_, negated_, x_, rows, cols, cols);
    multiply(x_, x_, spare_, rows, cols, rows);
  }

  // X <- X + X (I - (I - N) X). Each step squares the residual in brackets.
  void iterate(Index steps, float scale) {
    const Square residual = another_square();
    x_.add_to_diagonal(1 / scale);
    for (Index step = 0; step < steps; ++step) {
      multiply(residual, negated_, x_);
      residual.update(x_, [](F32 product, F32 x) { return product - x; });
      residual.add_to_diagonal(1);
      extend(residual);
    }
  }

  // X = (I + N) (I + N^2) (I + N^4) ..., until that sums all powers below n.
  void sum_series() {
    tile::load(x_, negated_);
    x_.add_to_diagonal(1);
    Square power = negated_;
    Square next = another_square();
    for (Index exponent = 2; exponent < x_.rows; exponent *= 2) {
      multiply(next, power, power);
      std::swap(power, next);
      extend(power);
    }
  }

  void store(const MatrixView& out) const {
    // An overflow turns the zeros next to the diagonal into NaN.
    x_.keep_triangle(1, true);
    tile::store(out, x_);
  }

  // Transposed, the gradient is -X d_out' X. Only its other triangle is wanted, for which that of d_out' X is enough.
  void store_gradient(const MatrixView& d_m, const MatrixView& d_out) const {
    const MatrixPart other = x_.part == MatrixPart::upper ? MatrixPart::lower : MatrixPart::upper;
    const Square transposed = negated_.as(other);
    tile::load(transposed, d_out.transposed());
    transposed.keep_triangle(1, false);
    multiply(spare_.as(other), transposed, x_);
    multiply(transposed, x_, spare_.as(other));
    transposed.keep_triangle(-1, false);
    tile::store(d_m.transposed(), transposed);
  }

 private:
  Square load_negated(const MatrixView& m, MatrixPart part) {
    Square square(scratch_, m.rows, part);
    tile::load(square, m);
    if (part == MatrixPart::whole) square.part = occupied_part(square);
    square.keep_triangle(-1, false);
    return square;
  }

  Square another_square() { return {scratch_, negated_.rows, negated_.part}; }

  // X <- X (I + factor)
  void extend(const Square& factor) const {
    multiply(spare_, x_, factor);
    x_.update(spare_, [](F32 x, F32 product) { return x + product; });
  }

  Scratch scratch_;
  Square negated_;
  Square x_;
  Square spare_;
};

}  // namespace

void invert_by_products(const MatrixView& out, const MatrixView& m, const TriInvParams& params) {
  Inversion inversion(m, params.part);
  switch (params.method) {
    case InverseMethod::newton_schulz: inversion.iterate(params.steps, params.scale); break;
    case InverseMethod::neumann: inversion.sum_series(); break;
    default: inversion.recurse({0, m.rows});
  }
  inversion.store(out);
}

void find_gradient(const MatrixView& d_m, const MatrixView& m, const MatrixView& d_out, bool upper) {
  const Inversion inversion(m, upper ? MatrixPart::upper : MatrixPart::lower);
  inversion.recurse({0, m.rows});
  inversion.store_gradient(d_m, d_out);
}

}  // namespace tegula::TEGULA_ISA
