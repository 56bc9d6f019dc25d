#pragma once

// A vector core's memory: blocks of fp32, placed at compile time.
//
//   struct Blocks : Ub {
//     Block<32, 128> x{*this}, y{*this};
//   };
//   auto blocks = allocate<Blocks>();

#include "npu/device.h"

namespace tegula::npu {

inline constexpr int kBlockBytes = 16 * kKiB;  // the largest that one transfer or instruction takes

struct Ub {
  static constexpr int kLoadSlots = 3, kStoreSlots = 2;

  static constexpr int kLoads = 0;
  static constexpr int kStores = kLoads + kLoadSlots * kBlockBytes;
  static constexpr int kScratch = kStores + kStoreSlots * kBlockBytes;        // for one instruction at a time
  static constexpr int kCounts = kScratch + kBlockBytes, kCountLength = 256;  // 0, 1, 2, ..., which Io writes
  static constexpr int kEnd = 184 * kKiB;                                     // the rest is the vendor's library's

  // On A2/A3, TSELS has the scalar pipe write its number here, without waiting for earlier vector instructions. So no
  // other instruction may use this place, and the number must never change.
  static constexpr int kZero = kCounts + kCountLength * sizeof(float), kZeroLength = 16;

  int used = kZero + kZeroLength * sizeof(float);
};

template <class Blocks>
AICORE inline Blocks allocate() {
  constexpr Blocks kBlocks{};
  static_assert(kBlocks.used <= Ub::kEnd, "these blocks do not fit in UB");
  return kBlocks;
}

template <class T, int R, int C>
AICORE inline auto ub_tile(int address, Index rows, Index cols) {
  pto::Tile<pto::TileType::Vec, T, R, C, pto::BLayout::RowMajor, pto::DYNAMIC, pto::DYNAMIC> tile(rows, cols);
  pto::TASSIGN(tile, address);
  return tile;
}

// Room for R x C floats, of which `rows` x `cols` are in use. Whatever writes a block gives it its shape.
template <int R, int C>
struct Block {
  static constexpr int kRows = R, kCols = C;
  static constexpr int kRowBytes = C * sizeof(float);

  int address;
  Index rows = R, cols = C;

  AICORE constexpr explicit Block(Ub& ub) : address(ub.used) { ub.used += R * kRowBytes; }
  AICORE constexpr Block(int start, Index height, Index width) : address(start), rows(height), cols(width) {}

  AICORE Block<1, C> row(Index index) const { return {address + static_cast<int>(index) * kRowBytes, 1, cols}; }
  AICORE Block row_range(Index first, Index count) const { return {row(first).address, count, cols}; }
  // `first` must be a multiple of 8.
  AICORE Block col_range(Index first, Index count) const {
    return {address + static_cast<int>(first * sizeof(float)), rows, count};
  }

  AICORE Block& shaped(Index height, Index width) { return rows = height, cols = width, *this; }
  template <class T = float>
  AICORE auto tile() const {
    return ub_tile<T, R, C>(address, rows, cols);
  }
};

template <int N>
using Line = Block<1, N>;

// The pieces of a matrix that fit a block.
template <class Fitting>
AICORE inline Pieces pieces_of(Index rows, Index cols) {
  return {rows, cols, Fitting::kRows, Fitting::kCols};
}

// In a mixed kernel: those that fall to this vector core. It always gets the same rows.
template <class Fitting>
AICORE inline Pieces own_pieces(Index rows, Index cols) {
  return {rows, cols, Fitting::kRows, Fitting::kCols, Index{get_subblockid()}, 2};
}

}  // namespace tegula::npu
