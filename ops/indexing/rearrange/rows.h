#pragma once

// The skeletons of this folder. They copy bits, so one serves every type of a size.

#include <vector>

#include "core/function_ref.h"
#include "core/tensor_view.h"

namespace tegula {

// `to` is contiguous. `from` may have any strides, zero and negative ones too.
void copy_rows(const MatrixView& to, const MatrixView& from);

inline constexpr Index kNoRow = -1;

// Row i of `to`, which is contiguous, is row sources[i] of `from`, or zero for kNoRow. It runs on this thread.
void gather_rows(const MatrixView& to, const MatrixView& from, const Index* sources);

// The same on all threads. find(rows, sources) supplies the sources of a few rows of `to` at a time.
void gather_found_rows(const MatrixView& to, const MatrixView& from, FunctionRef<void(Range, Index*)> find);

inline MatrixView as_column(const TensorView& vector) { return vector.matrix().transposed(); }

// Consecutive runs of rows, any of which may be empty.
class Segments {
 public:
  // Refuses, in the name of `op`, offsets that do not rise from 0 to `rows`.
  static Segments from_offsets(const char* op, const TensorView& offsets, Index rows);
  static Segments from_lengths(const TensorView& lengths);
  static Segments uniform(Index count, Index length);

  Index rows() const { return bounds_.back(); }
  Range operator[](Index segment) const { return {bounds_[segment], bounds_[segment + 1]}; }

  // Shares rows of this width evenly among threads, however uneven the segments are. Calls task(segment, rows), which
  // are counted from the start of that segment.
  void for_each_piece(Index width, FunctionRef<void(Index, Range)> task) const;

 private:
  std::vector<Index> bounds_{0};
};

}  // namespace tegula
