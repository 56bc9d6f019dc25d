#pragma once

#include "triton/ir.h"

namespace tegula::triton::ascend {

struct Options {
  Index ub_bytes = Index{184} << 10;  // that a kernel may use
};

struct Kernel {
  std::string name, location;
  std::vector<Scalar> parameters;
  std::string source;         // a file like any of our Ascend kernels'. It needs src/npu.
  Index ub_bytes = 0;         // beyond the options' if the kernel does not fit, and must not be run
  Index parts = 1;            // of each program
  Index workspace_bytes = 0;  // for each vector core; only products need any
};

Kernel compile(std::string_view ttir, const Options& options);

}  // namespace tegula::triton::ascend
