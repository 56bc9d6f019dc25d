#pragma once

// What the host's pass needs of a kernel that was compiled from Triton.

#include "npu/launch.h"

namespace tegula::npu::triton {

struct Grid {
  Index x, y, z;
  Workspace workspace;  // a slot for each vector core, if there are products
};

}  // namespace tegula::npu::triton
