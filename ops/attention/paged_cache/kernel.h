#pragma once

#include <array>

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// Slot s is row s % block_size of block s / block_size. Slots below 0 are skipped, and of equal ones the last counts.
struct WritePagedCacheParams {
  struct Side {
    TensorView rows;      // [T, H, D]
    TensorView cache;     // [blocks, H, block_size, D], of floats or int8
    TensorView scales{};  // fp32 [blocks, H, block_size], if it is int8
  };

  std::array<Side, 2> sides;  // keys and values
  TensorView slots;           // [T]
};

// As if every source were read before any destination is written. No block may be a destination twice.
struct CopyBlocksParams {
  TensorView dst;      // [blocks, ...], of rank 2 or more
  TensorView src;      // of the same type, and with blocks of the same shape
  TensorView mapping;  // [n, 2]: a source and a destination
};

TEGULA_API extern const Kernel<WritePagedCacheParams> write_paged_cache;
TEGULA_API extern const Kernel<CopyBlocksParams> copy_blocks;

}  // namespace tegula
