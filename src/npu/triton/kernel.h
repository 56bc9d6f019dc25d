#pragma once

// The device's side of a kernel that was compiled from Triton.

#include "npu/triton/functions.h"
#include "npu/triton/launch.h"
#include "npu/triton/products.h"

namespace tegula::npu::triton {

// One instance of the kernel, or one part of it if its tiles were split.
struct Program {
  i32 x, y, z, part;

  AICORE Program(const Grid& grid, Index task, Index parts)
      : x(static_cast<i32>(task / parts % grid.x)),
        y(static_cast<i32>(task / parts / grid.x % grid.y)),
        z(static_cast<i32>(task / parts / grid.x / grid.y)),
        part(static_cast<i32>(task % parts)) {}
};

}  // namespace tegula::npu::triton
