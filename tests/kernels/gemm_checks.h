#pragma once

#include <set>
#include <string>
#include <vector>

#include "gemm/gemm.h"
#include "tensor.h"

namespace tegula::test {

// What c is like, and what it must hold. A batch's first matrix stands for all of it in the problem.
struct Expected {
  Shape shape;
  DType dtype;
  Layout layout;
  std::vector<double> values;
};

// Which of the instances that differ only in their block are run: the first, all, or the first with a block so small
// that every loop goes round several times.
enum class Blocks : std::uint8_t { first, all, tiny };

// Gives the problem a fresh c for each instance that accepts it, checks the result and the workspace, and returns their
// names. Dispatch must choose one of them.
std::set<std::string> check_instances(gemm::Problem problem, const Expected& expected, Blocks blocks = Blocks::first);

}  // namespace tegula::test
