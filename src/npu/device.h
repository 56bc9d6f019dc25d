#pragma once

// What every Ascend kernel of ours starts from. docs/ascend-operators.md shows how to write one.

#include <runtime/rt.h>

#include <pto/pto-inst.hpp>

#include "npu/matrix.h"

namespace tegula::npu {

#ifdef __DAV_C310__
inline constexpr bool kIsA5 = true;
#else
inline constexpr bool kIsA5 = false;
#endif
#ifdef __DAV_CUBE__
inline constexpr bool kOnCube = true;
#else
inline constexpr bool kOnCube = false;
#endif
#ifdef __DAV_VEC__
inline constexpr bool kOnVector = true;
#else
inline constexpr bool kOnVector = false;
#endif

inline constexpr int kKiB = 1024;

enum class Kind : std::uint8_t { vector, cube, mixed };

AICORE constexpr bool runs_here(Kind kind) {
  return (kOnVector && kind != Kind::cube) || (kOnCube && kind != Kind::vector);
}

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

// Where A2/A3 keeps the flags between cores.
inline std::uint64_t address_of_signals(Kind kind) {
  std::uint64_t address = 0;
  std::uint32_t bytes = 0;
  if (kind == Kind::mixed && !kIsA5) rtGetC2cCtrlAddr(&address, &bytes);
  return address;
}

}  // namespace tegula::npu

// clang-format off
#ifdef __clang_analyzer__
#define TEGULA_ON_CORES(blocks, stream)
#else
#define TEGULA_ON_CORES(blocks, stream) <<<blocks, nullptr, stream>>>
#endif

// Ends a kernel's file, at global scope. Makes tegula::npu::NAME(const Arguments&) the file's kernel. The build reads
// `kind` from the text: vector, cube or mixed.
#define TEGULA_ASCEND_KERNEL(kind, name, Arguments)                                                        \
  __global__ AICORE void name(tegula::npu::Arguments arguments, std::uint64_t signals) {                   \
    if constexpr (tegula::npu::runs_here(tegula::npu::Kind::kind)) {                                       \
      tegula::npu::start_core<tegula::npu::Kind::kind>(signals);                                           \
      tegula::npu::name(arguments);                                                                        \
    }                                                                                                      \
  }                                                                                                        \
  extern "C" void tegula_launch([[maybe_unused]] std::uint32_t blocks, [[maybe_unused]] void* stream,      \
                                const void* arguments) {                                                   \
    name TEGULA_ON_CORES(blocks, stream)(*static_cast<const tegula::npu::Arguments*>(arguments),           \
                                         tegula::npu::address_of_signals(tegula::npu::Kind::kind));        \
  }                                                                                                        \
  static_assert(true)
// clang-format on
