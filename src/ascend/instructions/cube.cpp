#include "ascend/instructions/instruction.h"

namespace tegula::ascend::instruction {
namespace {

constexpr Index kLongestSide = 4095;

}  // namespace

void multiply(const char* name, Tile c, Tile a, Tile b, OptionalTile addend, Phase phase, bool is_one_row) {
  Instruction call(name, Pipe::m);
  const View left = call.view(a);
  const View right = call.view(b);
  const bool is_widened = left.rows.size == 1 && a.rows > 1 && !call.is_a5();
  const Index m = is_one_row ? 1 : is_widened ? kFractalRows : left.rows.size;
  const Index k = is_one_row ? right.rows.size : left.cols.size;
  const Index n = right.cols.size;
  if (std::max({m, k, n}) > kLongestSide) {
    call.error(Kind::overflow, "has the sizes ", m, " x ", k, " x ", n, ", and none may pass ", kLongestSide);
  }

  const View product = call.view(c).window(0, 0, m, n);
  Step step(Step::Kind::multiply, Op::copy, product, {left.window(0, 0, m, k), right.window(0, 0, k, n)});
  step.phase = phase;
  if (addend != nullptr) {
    View& added = step.from[step.source_count++] = call.view(*addend, product);
    if (addend->space == Space::bias) added.rows = {m};
  }
  call.run(step);
}

}  // namespace tegula::ascend::instruction
