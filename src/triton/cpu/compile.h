#pragma once

#include "triton/ir.h"

namespace tegula::triton::cpu {

struct Options {
  int lanes = 8;  // floats in a vector
  // Without this there is one loop over single lanes for each op, and every address is computed. That is always right,
  // and is what the tests compare with.
  bool optimises = true;
};

// What errors and prints refer to. The source has only their numbers, so it does not depend on where a kernel is
// written.
struct Site {
  std::string location;
  std::string text;
};

struct Kernel {
  std::string name, location;
  std::vector<Scalar> parameters;
  std::string source;  // defines the Entry `tegula_kernel`, and needs runtime/kernel.h
  Index arena_bytes = 0;
  std::vector<Site> sites;
};

Kernel compile(std::string_view ttir, const Options& options);

}  // namespace tegula::triton::cpu
