#pragma once

// What keeps the tests' short kernels short.

#include <cassert>
#include <cstring>
#include <stdexcept>

#include "mistakes.h"

using namespace pto;

template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols, PadValue Pad = PadValue::Null>
using Vec = Tile<TileType::Vec, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols, SLayout::NoneBox, 512, Pad>;
template <class T, int Rows, int ValidRows = Rows>
using Column = Tile<TileType::Vec, T, Rows, 1, BLayout::ColMajor, ValidRows, 1>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using Nz = Tile<TileType::Mat, T, Rows, Cols, BLayout::ColMajor, ValidRows, ValidCols, SLayout::RowMajor>;
template <class T, int Rows, int Cols>
using Zn = Tile<TileType::Mat, T, Rows, Cols, BLayout::RowMajor, Rows, Cols, SLayout::ColMajor>;

template <class TileData>
AICORE TileData at(int64_t address) {
  TileData tile;
  TASSIGN(tile, address);
  return tile;
}

// The tile's valid region as a dense matrix, which starts this many elements into a tensor.
template <class T, class TileData>
AICORE Matrix<T> dense(const TileData& tile, __gm__ void* tensor, int64_t skipped = 0) {
  return {static_cast<__gm__ T*>(tensor) + skipped, {tile.GetValidRow(), tile.GetValidCol()}, {tile.GetValidCol()}};
}

template <class TileData>
AICORE void load(const TileData& tile, __gm__ void* tensor, int64_t skipped = 0) {
  TLOAD(tile, dense<typename TileData::DType>(tile, tensor, skipped));
}

template <class TileData>
AICORE void store(__gm__ void* tensor, const TileData& tile, int64_t skipped = 0) {
  TSTORE(dense<typename TileData::DType>(tile, tensor, skipped), tile);
}

AICORE inline void drain() { pipe_barrier(PIPE_ALL); }

AICORE inline void signal_cores(pipe_t pipe, int mode, int id) { ffts_cross_core_sync(pipe, 1 | mode << 4 | id << 8); }

AICORE inline __gm__ float* floats(__gm__ void* tensor) { return static_cast<__gm__ float*>(tensor); }

using Row = Vec<float, 1, 64>;
