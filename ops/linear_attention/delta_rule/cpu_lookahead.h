#pragma once

#include <array>
#include <initializer_list>

#include "core/tensor_view.h"
#include "simd/vector.h"

namespace tegula::TEGULA_ISA {

// Fetches the rows that the next chunk will read and write. One head's rows lie pages apart, where the hardware's
// prefetcher does not look, and asking for them all at once stalls. So the work on this chunk asks for one at each
// step.
class Lookahead {
 public:
  // Matrices that are absent or scattered are passed over.
  void add(std::initializer_list<MatrixView> matrices) {
    for (const MatrixView& matrix : matrices) {
      if (matrix.data == nullptr || (matrix.col_stride != 1 && matrix.cols > 1)) continue;
      const Index size = size_of(matrix.dtype);
      streams_.at(count_++) = {matrix.data, matrix.row_stride * size, matrix.cols * size};
    }
  }

  void aim_at(Range rows) {
    rows_ = rows;
    next_ = 0;
    // Touching each row's page now lets the walks of the page table overlap.
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index index = 0; index < count_; ++index)
        simd::prefetch(streams_[index].data, row * streams_[index].row_stride);
    }
  }

  TEGULA_INLINE void step() {
    if (rows_.size() <= 0) return;
    const Stream& stream = streams_[next_];
    const Index start = rows_.begin * stream.row_stride;
    for (Index offset = kCacheLine; offset < stream.row_bytes; offset += kCacheLine)
      simd::prefetch(stream.data, start + offset);
    if (++next_ >= count_) {
      next_ = 0;
      ++rows_.begin;
    }
  }

 private:
  struct Stream {
    const void* data = nullptr;
    Index row_stride = 0;
    Index row_bytes = 0;
  };

  std::array<Stream, 14> streams_;  // as many as the backward pass has
  Index count_ = 0;
  Index next_ = 0;
  Range rows_;
};

}  // namespace tegula::TEGULA_ISA
