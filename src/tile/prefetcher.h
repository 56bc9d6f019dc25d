#pragma once

#include <array>

#include "core/api.h"
#include "core/tensor_view.h"

namespace tegula {

// A queue of matrices that a kernel will load or store soon. A core waits once a few dozen cache lines are on their
// way, so asking for a whole matrix at once gains little. `mma` asks for a few lines between its register tiles
// instead.
class Prefetcher {
 public:
  void clear() { count_ = next_ = 0; }

  // A hint only: matrices with scattered elements are left out, and so are any beyond the first few.
  void add(const MatrixView& matrix) {
    const bool by_column = matrix.row_stride == 1 && (matrix.col_stride != 1 || matrix.cols == 1);
    const MatrixView dense = by_column ? matrix.transposed() : matrix;
    if (dense.col_stride != 1 || dense.rows == 0 || count_ == kCapacity) return;
    const Index size = size_of(dense.dtype);
    queue_[count_++] = {static_cast<const char*>(dense.data), dense.rows, dense.row_stride * size, dense.cols * size,
                        0};
  }

  bool is_empty() const { return next_ == count_; }

  TEGULA_INLINE void fetch(Index lines) {
    while (!is_empty()) {
      Rows& rows = queue_[next_];
      for (; rows.offset < rows.bytes; rows.offset += kCacheLine) {
        if (lines-- <= 0) return;
        __builtin_prefetch(rows.first + rows.offset, 0, 2);
      }
      rows.offset = 0;
      if (--rows.count == 0) {
        ++next_;
      } else {
        rows.first += rows.stride;
      }
    }
  }

 private:
  static constexpr int kCapacity = 12;

  // In bytes.
  struct Rows {
    const char* first;
    Index count;
    Index stride;
    Index bytes;
    Index offset;
  };

  std::array<Rows, kCapacity> queue_{};
  int count_ = 0;
  int next_ = 0;
};

}  // namespace tegula
