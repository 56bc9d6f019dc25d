#include "gemm_checks.h"

#include <tuple>

#include "core/scratch.h"

namespace tegula::test {

std::set<std::string> check_instances(gemm::Problem problem, const Expected& expected, Blocks blocks) {
  const auto fresh_result = [&] {
    Tensor c = Tensor::nans(expected.shape, expected.dtype, expected.layout);
    const int last = c.rank - 1;
    problem.c = {c.data, c.dtype, c.sizes[last - 1], c.sizes[last], c.strides[last - 1], c.strides[last]};
    return c;
  };
  Tensor c = fresh_result();
  EXPECT_EQ(gemm::choose(problem).refusal(problem), nullptr);
  EXPECT_EQ(gemm::manifest().back().refusal(problem), nullptr);

  std::set<std::string> ran;
  std::set<std::tuple<const gemm::Family*, bool, int>> kinds;
  for (gemm::Instance instance : gemm::manifest()) {
    if (!instance.takes(problem)) continue;
    if (blocks == Blocks::tiny) instance.block = {16, instance.tile_cols, 32};
    if (instance.refusal(problem) != nullptr) continue;
    if (!kinds.emplace(instance.family, instance.is_transposed, instance.tile_cols).second && blocks != Blocks::all)
      continue;
    c = fresh_result();
    Scratch::reset_peak();
    instance.run(problem);
    EXPECT_LE(Scratch::peak_bytes(), instance.workspace(problem)) << instance.name;
    EXPECT_TRUE(is_close(c, expected.values, product_tolerance(problem.a.cols))) << instance.name;
    ran.insert(instance.name);
  }
  return ran;
}

}  // namespace tegula::test
