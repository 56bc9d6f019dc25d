#pragma once

// Chooses among the Ascend instances of this build, and launches one.

#include <optional>
#include <span>

#include "gemm/ascend/product.h"
#include "npu/queue.h"

namespace tegula::npu {

// Which operands an instance copies into panels first. It takes only products in which just those need it.
struct Repacking {
  bool a = false, b = false;

  bool operator==(const Repacking&) const = default;
};

struct Instance {
  const char* name;
  bool is_for_a5;
  Groups groups;
  DType operands;
  std::optional<DType> result;                           // or else any float type
  std::optional<bool> is_a_transposed, is_b_transposed;  // or else either
  std::optional<Repacking> repacking;                    // or else it takes any strides as they are
  Index m, n, k;
};

// The generator defines it.
extern const std::span<const Instance> instances;

// The caller fills in the operands.
TEGULA_API void multiply(Queue& queue, Product product, Groups groups = Groups::none);

}  // namespace tegula::npu
