#pragma once

// Products with fp32's accuracy on the fp16 tensor cores. An operand is first scaled into fp16's range by a power of
// two, which is exact. A bf16 or fp16 number is then one fp16 piece, and an fp32 number is the sum of two, to 22 bits.
// What no piece holds is below 2^-25 of the operand's unit.

#include <algorithm>
#include <array>

#include "cuda/math.cuh"

namespace tegula::cuda {

inline constexpr int kTile = 16;  // the rows and columns of a tile
inline constexpr int kGroup = 8;  // the halves in 16 bytes

// The least power of two in whose units `bound` is below 2^Bits, kept so that it and its inverse are normal.
template <int Bits>
TEGULA_DEVICE float unit_for(float bound) {
  static_assert(Bits >= 3);
  return __uint_as_float(std::max<Word>(__float_as_uint(bound) & 0x7f800000, Bits << 23) - ((Bits - 1) << 23));
}

TEGULA_DEVICE float inverse_of_unit(float unit) { return __uint_as_float((254 << 23) - __float_as_uint(unit)); }

// [16, 16] in fp32, spread over a warp. Each lane holds four columns of two rows.
struct Tile {
  std::array<Floats<4>, 2> halves{};

  TEGULA_DEVICE float& at(int row, int col) { return halves[col / 2][2 * row + col % 2]; }
  TEGULA_DEVICE float at(int row, int col) const { return halves[col / 2][2 * row + col % 2]; }

  // Where those lie in the tile.
  static TEGULA_DEVICE int row_of(int row) { return lane_index() / 4 + 8 * row; }
  static TEGULA_DEVICE int col_of(int col) { return col / 2 * 8 + lane_index() % 4 * 2 + col % 2; }
};

// Calls visit(tile, row, col) for what a lane holds of some tiles.
template <int Tiles, class Visit>
TEGULA_DEVICE void for_each_element(Visit visit) {
  TEGULA_UNROLL
  for (int index = 0; index < 8 * Tiles; ++index) visit(index / 8, index % 2, index / 2 % 4);
}

// Over the four lanes that hold a row.
TEGULA_DEVICE float row_max(float value) { return lanes_max<4>(value); }

// A tile as an operand, the larger piece first.
template <int Pieces>
using Fragment = std::array<Words<4>, Pieces>;

// Writes two numbers into one word of each piece.
template <int Pieces>
TEGULA_DEVICE void split_into(Words<4>* pieces, int word, float first, float second) {
  pieces[0][word] = pack_f16(first, second);
  if constexpr (Pieces == 2) {
    const Pair kept = unpack_f16(pieces[0][word]);
    pieces[1][word] = pack_f16(first - kept[0], second - kept[1]);
  }
}

// A result becomes a left operand without leaving its registers.
TEGULA_DEVICE Fragment<2> as_left(const Tile& tile) {
  Fragment<2> left;
  TEGULA_UNROLL
  for (int word = 0; word < 4; ++word) {
    split_into<2>(left.data(), word, tile.at(word % 2, word / 2 * 2), tile.at(word % 2, word / 2 * 2 + 1));
  }
  return left;
}

// A matrix in shared memory. The pieces of each group of columns are adjacent, so that they take just the place of
// the numbers that they are made from. Rows are an odd number of 16 bytes apart, and so never share a bank.
template <int Rows, int Cols, int Pieces>
struct Operand {
  static constexpr int kRowLength = Cols / kGroup * Pieces;
  std::array<std::array<Words<4>, kRowLength + 1>, Rows> rows;

  // The tile at these indices, as a or b in multiply_add, or as the transpose of b.
  TEGULA_DEVICE Fragment<Pieces> left(int row, int col) const { return load<false>(row, col, 8, 16); }
  TEGULA_DEVICE Fragment<Pieces> right(int row, int col) const { return load<false>(row, col, 16, 8); }
  TEGULA_DEVICE Fragment<Pieces> right_transposed(int row, int col) const { return load<true>(row, col, 8, 16); }

 private:
  // The lanes with these bits set point to the lower and to the right half.
  template <bool Transposed>
  TEGULA_DEVICE Fragment<Pieces> load(int row, int col, int lower_bit, int right_bit) const {
    const int lane = lane_index();
    const Words<4>* corner =
        &rows[lane % 8 + (lane & lower_bit) / lower_bit * 8][(lane & right_bit) / right_bit * Pieces];
    Fragment<Pieces> fragment;
    TEGULA_UNROLL
    for (int piece = 0; piece < Pieces; ++piece) {
      const Words<4>* group = corner + (row * kTile * (kRowLength + 1) + 2 * col * Pieces + piece);
      fragment[piece] = Transposed ? load_transposed_matrices(group) : load_matrices(group);
    }
    return fragment;
  }
};

// c + tail += a b'. Each addition to a tile rounds towards zero, so a long sum is more exact if what the small pieces
// give goes to a tail of its own. The product of two small pieces is left out.
template <std::size_t LeftPieces, std::size_t RightPieces>
TEGULA_DEVICE void multiply_add(Tile& c, Tile& tail, const std::array<Words<4>, LeftPieces>& a,
                                const std::array<Words<4>, RightPieces>& b) {
  const auto add = [](Tile& sum, const Words<4>& left, const Words<4>& right) {
    mma(sum.halves[0], left, right[0], right[1]);
    mma(sum.halves[1], left, right[2], right[3]);
  };
  if constexpr (LeftPieces == 2) add(tail, a[1], b[0]);
  if constexpr (RightPieces == 2) add(tail, a[0], b[1]);
  add(c, a[0], b[0]);
}

template <std::size_t Tiles>
TEGULA_DEVICE void add_tails(std::array<Tile, Tiles>& tiles, const std::array<Tile, Tiles>& tails) {
  for_each_element<Tiles>([&](int tile, int row, int col) { tiles[tile].at(row, col) += tails[tile].at(row, col); });
}

template <class Left, class Right>
TEGULA_DEVICE void multiply_add(Tile& c, const Left& a, const Right& b) {
  multiply_add(c, c, a, b);
}

}  // namespace tegula::cuda
