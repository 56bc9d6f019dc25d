#pragma once

#include <array>

#include "core/tensor_view.h"
#include "cuda/divisor.cuh"

namespace tegula::cuda {

// A view as a list of rows along its last dimension. Kernels take it as __grid_constant__, since it is indexed at run
// time and would otherwise be copied to local memory.
class Rows : public TensorView {
 public:
  explicit Rows(const TensorView& view) : TensorView(view), col_stride_(view ? view.strides[view.rank - 1] : 0) {
    for (int dim = 1; dim < rank - 1; ++dim) inner_sizes_[dim - 1] = Divisor(sizes[dim]);
  }

  TEGULA_DEVICE Index col_stride() const { return col_stride_; }

  TEGULA_DEVICE Index row_offset(Index row) const {
    Index offset = 0;
    TEGULA_NO_UNROLL
    for (int dim = rank - 2; dim > 0; --dim) {
      const auto [outer, inner] = inner_sizes_[dim - 1].divide(row);
      offset += inner * strides[dim];
      row = outer;
    }
    return offset + row * strides[0];
  }

 private:
  Index col_stride_;
  std::array<Divisor, kMaxRank - 2> inner_sizes_;
};

}  // namespace tegula::cuda
