#pragma once

// How the rows of q, k and v reach a Chunk, and how those of q and k become operands there.

#include "cuda/elements.cuh"
#include "linear_attention/delta_rule/cuda_chunk.cuh"

namespace tegula::cuda {

// Some channels of one head of q, k or v, token after token.
class TokenRows {
 public:
  TEGULA_DEVICE TokenRows(const TensorView& view, bool is_copyable, Index batch, Index head, Index first, Index most)
      : view_(view),
        is_copyable_(is_copyable),
        width_(static_cast<int>(std::min(view.sizes[3] - first, most))),
        start_(static_cast<const std::byte*>(view.data) + offset_of(view, batch, 0, head, first) * size_of(view.dtype)),
        row_bytes_(view.strides[1] * size_of(view.dtype)) {}

  template <int Cols, int Pieces>
  TEGULA_DEVICE void prefetch_row(Index token) const {
    constexpr int kLine = 64 / Pieces;  // elements
    TEGULA_UNROLL
    for (int col = 0; col < Cols; col += kLine) {
      if (is_copyable_ && col < width_) prefetch(row(token) + Index{col} * 2 * Pieces);
    }
  }

  // Starts to copy `count` rows, and pads them with zeros.
  template <int Cols, int Pieces>
  TEGULA_DEVICE void fetch(Operand<kChunk, Cols, Pieces>& target, Index first, int count) const {
    is_copyable_ ? copy(target, first, count) : gather(target, first, count);
  }

 private:
  TEGULA_DEVICE const std::byte* row(Index token) const { return start_ + token * row_bytes_; }

  // Eight lanes take 128 bytes of a row at a time.
  template <int Cols, int Pieces>
  TEGULA_DEVICE void copy(Operand<kChunk, Cols, Pieces>& target, Index first, int count) const {
    const int own = lane_index() % 8;
    const int real = width_ * Pieces / kGroup - own;
    const auto* source = row(first + lane_index() / 8) + own * sizeof(Words<4>);
    TEGULA_NO_UNROLL
    for (int token = lane_index() / 8; token < kChunk; token += 4, source += 4 * row_bytes_) {
      const int real_here = token < count ? real : 0;
      TEGULA_UNROLL
      for (int at = 0; at < target.kRowLength; at += 8)
        copy_async(&target.rows[token][own + at], source + at * sizeof(Words<4>), at < real_here);
    }
  }

  template <int Cols, int Pieces>
  TEGULA_DEVICE void gather(Operand<kChunk, Cols, Pieces>& target, Index first, int count) const {
    constexpr int kAtOnce = 8;
    TEGULA_NO_UNROLL
    for (int index = lane_index(); index < Cols * kChunk / kAtOnce; index += kWarp) {
      const int col = index % Cols;
      const int top = index / Cols * kAtOnce;
      const Index offset = offset_of(view_, 0, first + top, 0, col);
      std::array<Word, kAtOnce> bits{};
      TEGULA_UNROLL
      for (int at = 0; at < kAtOnce; ++at) {
        if (col < width_ && top + at < count) bits[at] = load_bits(start_, view_.dtype, offset + at * view_.strides[1]);
      }
      TEGULA_UNROLL
      for (int at = 0; at < kAtOnce; ++at) {
        if constexpr (Pieces == 1) {
          reinterpret_cast<std::uint16_t*>(&target.rows[top + at])[col] = static_cast<std::uint16_t>(bits[at]);
        } else {
          reinterpret_cast<float*>(&target.rows[top + at])[col] = widen(bits[at], view_.dtype);
        }
      }
    }
  }

  const TensorView& view_;
  bool is_copyable_;
  int width_;
  const std::byte* start_;
  Index row_bytes_;
};

struct ScaledRow {
  float unit;
  float squares;  // their sum, in that unit
};

// Turns a row, as it arrived, into pieces.
template <DType Type, int Width>
TEGULA_DEVICE ScaledRow scale_row(Words<4>* row) {
  constexpr int kPieces = size_of(Type) / 2;
  constexpr int kLength = Width / kGroup * kPieces;
  constexpr int kAtOnce = std::min(kLength, 8);

  // Without their signs, floats are ordered as integers are.
  Words<4> largest{};
  TEGULA_NO_UNROLL
  for (int first = 0; first < kLength; first += kAtOnce) {
    TEGULA_UNROLL
    for (int at = 0; at < kAtOnce; ++at) {
      const Words<4> words = row[first + at];
      TEGULA_UNROLL
      for (int word = 0; word < 4; ++word) {
        largest[word] = max_halves(largest[word], words[word] & (kPieces == 1 ? 0x7fff7fff : 0x7fff0000));
      }
    }
  }
  const Word pair = max_halves(max_halves(largest[0], largest[1]), max_halves(largest[2], largest[3]));
  const float unit = unit_for<kKeyBits>(widen(max_halves(pair, pair >> 16), kPieces == 1 ? Type : DType::bf16));
  const float scale = inverse_of_unit(unit);

  Floats<4> squares{};
  TEGULA_NO_UNROLL
  for (int first = 0; first < kLength; first += kAtOnce) {
    TEGULA_UNROLL
    for (int at = 0; at < kAtOnce; at += kPieces) {
      auto& group = *reinterpret_cast<Fragment<kPieces>*>(row + first + at);
      const Fragment<kPieces> raw = group;
      Fragment<kPieces> pieces;
      TEGULA_UNROLL
      for (int word = 0; word < 4; ++word) {
        Pair x = unpack(raw[0][word], Type);
        if constexpr (kPieces == 2)
          x = {widen(raw[word / 2][word % 2 * 2], Type), widen(raw[word / 2][word % 2 * 2 + 1], Type)};
        x = {x[0] * scale, x[1] * scale};
        squares[word] = fmaf(x[0], x[0], fmaf(x[1], x[1], squares[word]));
        split_into<kPieces>(pieces.data(), word, x[0], x[1]);
      }
      group = pieces;
    }
  }
  return {unit, (squares[0] + squares[1]) + (squares[2] + squares[3])};
}

}  // namespace tegula::cuda
