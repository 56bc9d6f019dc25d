#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "core/dtype.h"
#include "core/index.h"

namespace tegula {

// A matrix of any element type and strides, in memory that someone else owns.
struct MatrixView {
  void* data = nullptr;
  DType dtype = DType::f32;
  Index rows = 0;
  Index cols = 0;
  Index row_stride = 0;
  Index col_stride = 1;

  void* at(Index row, Index col) const {
    return static_cast<std::byte*>(data) + (row * row_stride + col * col_stride) * size_of(dtype);
  }
  MatrixView block(Index row, Index col, Index height, Index width) const {
    return {at(row, col), dtype, height, width, row_stride, col_stride};
  }
  MatrixView row_range(Range range) const { return block(range.begin, 0, range.size(), cols); }
  MatrixView col_range(Range range) const { return block(0, range.begin, rows, range.size()); }
  MatrixView transposed() const { return {data, dtype, cols, rows, col_stride, row_stride}; }
};

// A tensor of any element type and strides, in memory that someone else owns. A default view stands for an optional
// argument that was left out, and converts to false.
struct TensorView {
  static constexpr int kMaxRank = 6;

  void* data = nullptr;
  DType dtype = DType::f32;
  int rank = 0;
  std::array<Index, kMaxRank> sizes{};
  std::array<Index, kMaxRank> strides{};

  static TensorView contiguous(void* data, DType dtype, std::initializer_list<Index> sizes) {
    TensorView view{data, dtype, static_cast<int>(sizes.size())};
    std::copy(sizes.begin(), sizes.end(), view.sizes.begin());
    Index stride = 1;
    for (int dim = view.rank - 1; dim >= 0; stride *= view.sizes[dim--]) view.strides[dim] = stride;
    return view;
  }

  constexpr explicit operator bool() const { return rank != 0; }

  // Fixes the index along one dimension, which is dropped.
  TensorView select(int dim, Index index) const {
    TensorView view = *this;
    view.data = static_cast<std::byte*>(data) + index * strides[dim] * size_of(dtype);
    for (int next = dim + 1; next < kMaxRank; ++next) {
      view.sizes[next - 1] = sizes[next];
      view.strides[next - 1] = strides[next];
    }
    --view.rank;
    return view;
  }

  // Inserts a dimension of size 1.
  TensorView unsqueezed(int dim) const {
    TensorView view = *this;
    for (int next = dim + 1; next < kMaxRank; ++next) {
      view.sizes[next] = sizes[next - 1];
      view.strides[next] = strides[next - 1];
    }
    view.sizes[dim] = 1;
    view.strides[dim] = 0;
    ++view.rank;
    return view;
  }

  // Splits a dimension of outer * inner elements in two.
  TensorView unflattened(int dim, Index outer, Index inner) const {
    TensorView view = unsqueezed(dim);
    view.sizes[dim] = outer;
    view.sizes[dim + 1] = inner;
    view.strides[dim] = inner * strides[dim];
    return view;
  }

  TensorView transposed(int first, int second) const {
    TensorView view = *this;
    std::swap(view.sizes[first], view.sizes[second]);
    std::swap(view.strides[first], view.strides[second]);
    return view;
  }

  // For rank 2, or for rank 1, which gives a single row.
  MatrixView matrix() const {
    if (rank == 1) return {data, dtype, 1, sizes[0], 0, strides[0]};
    return {data, dtype, sizes[0], sizes[1], strides[0], strides[1]};
  }

  // For rank 4: the matrix at these indices along the first two dimensions.
  MatrixView matrix_at(Index first, Index second) const {
    void* start = static_cast<std::byte*>(data) + (first * strides[0] + second * strides[1]) * size_of(dtype);
    return {start, dtype, sizes[2], sizes[3], strides[2], strides[3]};
  }

  // Row-wise operators see a tensor as a list of rows along its last dimension.
  Index row_length() const { return sizes[rank - 1]; }
  Index row_count() const {
    Index count = 1;
    for (int dim = 0; dim < rank - 1; ++dim) count *= sizes[dim];
    return count;
  }

  // The longest run of evenly spaced rows that starts at rows.begin and stays within `rows`.
  MatrixView row_run(Range rows) const {
    if (rank <= 2) return matrix().row_range(rows);
    const int inner = rank - 2;
    Index offset = 0;
    Index rest = rows.begin;
    for (int dim = inner; dim >= 0; rest /= sizes[dim--]) offset += rest % sizes[dim] * strides[dim];
    const Index count = std::min(rows.size(), sizes[inner] - rows.begin % sizes[inner]);
    void* first = static_cast<std::byte*>(data) + offset * size_of(dtype);
    return {first, dtype, count, row_length(), strides[inner], strides[rank - 1]};
  }

  // For integer vectors.
  Index integer(Index index) const {
    if (dtype == DType::i32) return static_cast<const std::int32_t*>(data)[index * strides[0]];
    return static_cast<const std::int64_t*>(data)[index * strides[0]];
  }
};

}  // namespace tegula
