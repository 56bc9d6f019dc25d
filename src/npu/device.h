#pragma once

// What every Ascend kernel of ours starts from. docs/ascend-operators.md shows how to write one.

#include "npu/launch.h"

namespace tegula::npu {

inline constexpr int kKiB = 1024;

// The compiler may start a vector kernel on one core for each block, or on two. These are right either way.
AICORE inline Index first_task() { return get_block_idx() * get_subblockdim() + get_subblockid(); }
AICORE inline Index task_step() { return get_block_num() * get_subblockdim(); }

template <class T>
AICORE inline __gm__ T* elements_of(const Matrix& matrix) {
  return reinterpret_cast<__gm__ T*>(matrix.address);  // NOLINT(performance-no-int-to-ptr)
}

template <class T>
using Global =
    pto::GlobalTensor<T, pto::Shape<1, 1, 1, pto::DYNAMIC, pto::DYNAMIC>, pto::Stride<1, 1, 1, pto::DYNAMIC, 1>>;

// For a matrix that is not transposed.
template <class T>
AICORE inline Global<T> global(const Matrix& matrix) {
  const typename Global<T>::Shape shape(matrix.rows, matrix.cols);
  const typename Global<T>::Stride stride(matrix.rows == 1 ? matrix.cols : matrix.stride);
  return Global<T>(elements_of<T>(matrix), shape, stride);
}

// An element of a row of int32 or int64, clamped, since only the simulator's launchers can check such values.
AICORE inline Index clamped_integer(const Matrix& row, Index index, Index lowest, Index highest) {
  const Index value = row.dtype == DType::i32 ? elements_of<std::int32_t>(row)[index] : elements_of<Index>(row)[index];
  return most(lowest, least(value, highest));
}

template <Kind kKind>
AICORE inline void start_core(std::uint64_t signals) {
  if constexpr (kKind == Kind::mixed && !kIsA5) set_ffts_base_addr(signals);
  if constexpr (kKind != Kind::cube && kOnVector) {
    set_mask_norm();
    set_vector_mask(-1, -1);
  }
}

}  // namespace tegula::npu
