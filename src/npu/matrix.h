#pragma once

// What a launcher hands to an Ascend kernel. Both sides compile this, so it is C++17 and uses no library.

#include "core/dtype.h"

// A kernel's file may include this first, and its functions must still be device code there.
#if __has_include(<pto/pto-inst.hpp>)
#include <pto/pto-inst.hpp>
#else
#define AICORE
#endif

namespace tegula::npu {

// Device code may call only what is marked AICORE, which the functions of core and std are not.
AICORE constexpr Index least(Index a, Index b) { return a < b ? a : b; }
AICORE constexpr Index most(Index a, Index b) { return a < b ? b : a; }
AICORE constexpr Index pieces_in(Index size, Index piece) { return (size + piece - 1) / piece; }
AICORE constexpr Index bytes_of(DType dtype) {
  return dtype == DType::i8 ? 1 : dtype == DType::f16 || dtype == DType::bf16 ? 2 : dtype == DType::i64 ? 8 : 4;
}

struct Piece {
  Index row = 0, col = 0;
  Index rows = 0, cols = 0;
};

// Cuts a matrix into pieces of at most height x width, band after band. A loop visits every `step`-th band.
struct Pieces {
  Index rows = 0, cols = 0;
  Index height = 1, width = 1;
  Index first_band = 0, step = 1;

  AICORE Index across() const { return pieces_in(cols, width); }
  AICORE Index down() const { return pieces_in(rows, height); }
  AICORE Index count() const { return down() * across(); }
  AICORE Piece at(Index band, Index place) const {
    return {band * height, place * width, least(height, rows - band * height), least(width, cols - place * width)};
  }
  AICORE Piece operator[](Index index) const { return at(index / across(), index % across()); }

  struct Iterator {
    const Pieces* all;
    Index band, place;

    AICORE Piece operator*() const { return all->at(band, place); }
    AICORE bool operator!=(const Iterator& last) const { return band < last.band; }
    AICORE void operator++() {
      if (++place == all->across()) band += all->step, place = 0;
    }
  };
  AICORE Iterator begin() const { return {this, first_band, 0}; }
  AICORE Iterator end() const { return {this, cols > 0 ? down() : 0, 0}; }
};

// A matrix in global memory. A default one stands for an argument that was left out, and converts to false.
struct Matrix {
  std::uint64_t address = 0;
  Index rows = 0, cols = 0;
  Index stride = 0;  // between rows, or between columns if it is transposed. The other stride is 1.
  DType dtype = DType::f32;
  bool is_transposed = false;
  bool is_given = false;

  AICORE explicit operator bool() const { return is_given; }

  AICORE Matrix operator[](Piece piece) const {
    const Index offset = is_transposed ? piece.col * stride + piece.row : piece.row * stride + piece.col;
    return {address + offset * bytes_of(dtype), piece.rows, piece.cols, stride, dtype, is_transposed, is_given};
  }
  AICORE Matrix row_range(Index first, Index count) const { return (*this)[{first, 0, count, cols}]; }
  AICORE Matrix col_range(Index first, Index count) const { return (*this)[{0, first, rows, count}]; }
  AICORE Matrix corner(Index height, Index width) const { return (*this)[{0, 0, height, width}]; }
  AICORE Matrix transposed() const { return {address, cols, rows, stride, dtype, !is_transposed, is_given}; }
};

// Evenly spaced matrices, [outer, inner, rows, cols].
struct Matrices {
  Matrix first;
  Index outer = 1, inner = 1;
  Index outer_stride = 0, inner_stride = 0;

  AICORE explicit operator bool() const { return first.is_given; }

  AICORE Index count() const { return outer * inner; }
  AICORE Matrix at(Index outer_index, Index inner_index) const {
    Matrix matrix = first;
    matrix.address += (outer_index * outer_stride + inner_index * inner_stride) * bytes_of(first.dtype);
    return matrix;
  }
  AICORE Matrix operator[](Index index) const { return at(index / inner, index % inner); }
};

// Global memory through which a block's cube core and vector cores pass matrices. Each block has two slots.
struct Workspace {
  std::uint64_t address = 0;
  Index slot_bytes = 0;
};

// Lays out one slot.
struct SlotLayout {
  static constexpr Index kAlignment = 512;  // of the fastest transfers
  std::uint64_t next = 0;

  AICORE Matrix take(Index rows, Index cols, DType dtype = DType::f32) {
    const Matrix matrix{next, rows, cols, cols, dtype, false, true};
    next += pieces_in(rows * cols * bytes_of(dtype), kAlignment) * kAlignment;
    return matrix;
  }
};

// How a stage cuts [B, H, T, ...] tensors. See core/sequences.h.
struct Chunks {
  Matrix bounds;  // [1, sequences + 1]; optional, or else each batch entry is a sequence
  Index sequences = 0;
  Index tokens = 0;
  Index length = 1;

  // The host cannot read a device's bounds. The chunks past the last one are empty.
  AICORE Index at_most() const { return bounds ? tokens / length + sequences : sequences * pieces_in(tokens, length); }
};

}  // namespace tegula::npu
