// The inverses that are made of matrix products, as suits a processor with a matrix unit, and the gradient.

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

// From this size on, work on one matrix is worth sharing among threads.
constexpr Index kLarge = 192;
// Products with more terms than this copy their strip of b, whose rows lie on as many pages as there are terms.
constexpr Index kTermsWorthCopying = 384;

// A square tile, with the part of it that matters: the diagonal, and one triangle or both.
struct Square : Tile {
  MatrixPart part;

  // Uninitialised. An odd number of cache lines to a row spreads a column over all sets of the cache.
  Square(Scratch& scratch, Index n, MatrixPart part)
      : Tile(uninitialised(scratch, n, (ceil_div(n, kPadding) | 1) * kPadding).corner(n, n)), part(part) {}

  Tile block(Range height, Range width) const { return row_range(height).col_range(width); }
  Range columns_of(Range some) const {
    return {part == MatrixPart::upper ? some.begin : 0, part == MatrixPart::lower ? some.end : cols};
  }
  Range rows_of(Range some) const {
    return {part == MatrixPart::lower ? some.begin : 0, part == MatrixPart::upper ? some.end : rows};
  }

  // Calls function(rows) for each row of blocks.
  template <class Function>
  void for_each_band(Function function) const {
    const auto on_band = [&](Index band) { function(piece({0, rows}, band * kBlock, kBlock)); };
    if (rows >= kLarge) return parallel_for(ceil_div(rows, kBlock), on_band);
    for (Index band = 0; band * kBlock < rows; ++band) on_band(band);
  }

  // Reads only the blocks that touch the part.
  void load(const MatrixView& source) const {
    for_each_band([&](Range band) {
      tile::load(block(band, columns_of(band)), source.row_range(band).col_range(columns_of(band)));
    });
  }
  void store(const MatrixView& destination) const {
    for_each_band([&](Range band) { tile::store(destination.row_range(band), row_range(band)); });
  }
  void clear() const {
    for_each_band([&](Range band) { std::fill_n((*this)[band.begin], band.size() * stride, 0.0f); });
  }

  // Multiplies the triangle by a factor, and zeroes the rest, which may hold NaN.
  void keep_triangle(float factor, bool with_diagonal) const {
    for_each_band([&, lanes = simd::lane_numbers()](Range band) {
      const Range touched = columns_of(band);
      for (Index col = 0; col < cols; col += simd::kLanes) {
        const Tile column = block(band, {col, col + simd::kLanes});
        if (col < touched.begin || col >= touched.end) {
          clear_tile(column);
          continue;
        }
        // How far inside the triangle each element lies.
        const float step = part == MatrixPart::lower ? 1 : (part == MatrixPart::upper ? -1 : 0);
        F32 depth = (static_cast<float>(band.begin - col) - lanes) * step + (with_diagonal || step == 0 ? 1.0f : 0.0f);
        for (Index row = 0; row < column.rows; ++row, depth += step) {
          // Adding zero leaves no negative zeros.
          const F32 values = simd::fma(simd::load(column[row]), simd::broadcast(factor), F32{});
          simd::store(column[row], depth > 0 ? values : F32{});
        }
      }
    });
  }

  void add_to_diagonal(float value) const {
    for (Index row = 0; row < rows; ++row) (*this)[row][row] += value;
  }

  void add(const Square& other, float factor) const {
    const auto sum = [factor](F32 own, F32 term) { return simd::fma(term, simd::broadcast(factor), own); };
    for_each_band([&](Range band) {
      const Tile to = block(band, columns_of(band));
      const Tile from = other.block(band, columns_of(band));
      for (Index row = 0; row < to.rows; ++row) map_row(to[row], to.cols, sum, to[row], from[row]);
    });
  }
};

// c[rows, cols] = a[rows, depth] b[depth, cols], leaving out the blocks that lie outside any matrix's part.
// Near the diagonal it reads some of those of b too, which must be zero if `a` reaches them.
void multiply(const Square& c, const Square& a, const Square& b, Range rows, Range cols, Range depth) {
  const bool copies = depth.size() > kTermsWorthCopying;
  const Index strip_width = copies ? kStrip : kGroup;
  const Index strips = ceil_div(cols.size(), strip_width);
  const auto multiply_strip = [&](Index index, const Tile& copy) {
    const Index longest_first = b.part == MatrixPart::upper ? strips - 1 - index : index;
    const Range strip = piece(cols, cols.begin + longest_first * strip_width, strip_width);
    const Range all_terms = overlap(depth, b.rows_of(strip));
    if (copies) tile::load(copy, b.block(all_terms, strip));
    const Tile factor = copies ? copy : b.block(all_terms, strip);

    const Range reached = overlap(rows, c.rows_of(strip));
    for (Index row = reached.begin; row < reached.end; row += kBlock) {
      const Range height = piece(reached, row, kBlock);
      const Range width = overlap(strip, c.columns_of(height));
      const Range terms = overlap(all_terms, overlap(a.columns_of(height), b.rows_of(width)));
      tile::mma(c.block(height, width), a.block(height, terms),
                factor.row_range(within(all_terms, terms)).col_range(within(strip, width)));
    }
  };
  if (2 * depth.size() < kLarge) {
    for (Index index = 0; index < strips; ++index) multiply_strip(index, {});
    return;
  }
  parallel_for(strips, [&](Index index) {
    Scratch scratch;
    multiply_strip(index, Tile::uninitialised(scratch, copies ? depth.size() : 0, strip_width));
  });
}

void multiply(const Square& c, const Square& a, const Square& b) {
  const Range all{0, c.rows};
  multiply(c, a, b, all, all, all);
}

// Each method leaves the inverse in x_, which has the same triangle as M.
class Inversion {
 public:
  Inversion(const MatrixView& m, MatrixPart part, const Lookahead& next = {})
      : m_(scratch_, m.rows, part), x_(scratch_, m.rows, part), spare_(scratch_, m.rows, part), next_(next) {
    m_.load(m);
    if (part == MatrixPart::whole) m_.part = x_.part = spare_.part = occupied_part(m_);
    x_.clear();
  }

  const Square& inverse() const { return x_; }

  // Substitution, whose strips of columns do not depend on each other.
  void sweep() const {
    const bool upper = m_.part == MatrixPart::upper;
    const auto solve = [&](Range cols) {
      Scratch scratch;
      Sweep(scratch, m_.rows, cols.size(), upper).invert(x_, m_, cols);
    };
    if (m_.rows < kLarge) return solve({0, m_.cols});
    const Index strips = ceil_div(m_.cols, kStrip);
    parallel_for(strips, [&](Index index) {
      const Index longest_first = upper ? strips - 1 - index : index;
      solve(piece({0, m_.cols}, longest_first * kStrip, kStrip));
    });
  }

  // Inverts both halves of a diagonal block, and then merges them: in a lower triangle, X21 = -X22 M21 X11.
  void recurse(Range block) {
    const bool upper = m_.part == MatrixPart::upper;
    next_.fetch(kBlock / 2 + 1);
    if (block.size() <= kBlock) return invert_block(x_.block(block, block), m_.block(block, block), upper);

    Range cols{block.begin, block.begin + round_up(ceil_div(block.size(), 2), kBlock)};
    Range rows{cols.end, block.end};
    if (upper) std::swap(rows, cols);
    recurse(cols);
    recurse(rows);
    multiply(spare_, m_, x_, rows, cols, cols);
    const Tile halfway = spare_.block(rows, cols);
    for (Index row = 0; row < halfway.rows; ++row) scale_row(halfway[row], halfway.cols, halfway[row], -1);
    multiply(x_, x_, spare_, rows, cols, rows);
  }

  // X <- X + X (I - X - M X). Each step squares the residual in brackets.
  void iterate(Index steps, float scale) {
    const Square residual = zeros();
    m_.keep_triangle(-1, false);
    x_.add_to_diagonal(1 / scale);
    for (Index step = 0; step < steps; ++step) {
      multiply(residual, m_, x_);
      residual.add(x_, -1);
      residual.add_to_diagonal(1);
      extend(residual);
    }
    tidy();
  }

  // X = (I - M) (I + M^2) (I + M^4) ..., until that sums all powers of -M below n.
  void sum_series() {
    m_.keep_triangle(-1, false);
    x_.load(m_);
    x_.add_to_diagonal(1);
    Square power = m_;
    Square next = zeros();
    for (Index exponent = 2; exponent < x_.rows; exponent *= 2) {
      multiply(next, power, power);
      std::swap(power, next);
      extend(power);
    }
    tidy();
  }

  // Transposed, the gradient is -X d_out' X. Only its other triangle is wanted, for which that of d_out' X is enough.
  void store_gradient(const MatrixView& d_m, const MatrixView& d_out) {
    Square transposed = m_;
    transposed.part = spare_.part = x_.part == MatrixPart::upper ? MatrixPart::lower : MatrixPart::upper;
    transposed.load(d_out.transposed());
    transposed.keep_triangle(1, false);
    multiply(spare_, transposed, x_);
    multiply(transposed, x_, spare_);
    transposed.keep_triangle(-1, false);
    transposed.store(d_m.transposed());
  }

 private:
  Square zeros() {
    const Square square(scratch_, m_.rows, m_.part);
    square.clear();
    return square;
  }

  // X <- X (I + factor)
  void extend(const Square& factor) const {
    multiply(spare_, x_, factor);
    x_.add(spare_, 1);
  }

  // An overflow turns the zeros next to the diagonal into NaN.
  void tidy() const { x_.keep_triangle(1, true); }

  Scratch scratch_;
  Square m_;
  Square x_;
  Square spare_;
  Lookahead next_;
};

}  // namespace

void invert_by_products(const MatrixView& out, const MatrixView& m, const TriInvParams& params, const Lookahead& next) {
  Inversion inversion(m, params.part, next);
  switch (params.method) {
    case InverseMethod::newton_schulz: inversion.iterate(params.steps, params.scale); break;
    case InverseMethod::neumann: inversion.sum_series(); break;
    default: inversion.recurse({0, m.rows});
  }
  inversion.inverse().store(out);
}

void find_gradient(const MatrixView& d_m, const MatrixView& m, const MatrixView& d_out, bool upper) {
  Inversion inversion(m, upper ? MatrixPart::upper : MatrixPart::lower);
  inversion.sweep();
  inversion.store_gradient(d_m, d_out);
}

}  // namespace tegula::TEGULA_ISA
