// For a c of one block, cutting it would have every thread read, or pack, all of one operand. Here each takes a part of
// the depth, and their sums are added in a fixed order.

#include <algorithm>

#include "core/executor.h"
#include "gemm/block.h"
#include "gemm/epilogue.h"
#include "gemm/panel.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::Instance;
using gemm::Problem;

// A shallower part would take less time than adding up its sums.
constexpr Index kLeastDepth = 128;

Index count_parts(const Problem& problem) {
  const Index worthwhile = std::min(problem.a.cols / kLeastDepth, gemm::work_of(problem) / gemm::kProductsWorthAThread);
  return std::clamp<Index>(worthwhile, 1, thread_count());
}

void run_item(const Instance& instance, const Problem& problem) {
  const Index parts = count_parts(problem);
  const Index rows = problem.c.rows;
  const Index unit = recipe_for(problem).depth_unit;
  Scratch scratch;
  const Tile sums = Tile::uninitialised(scratch, parts * rows, problem.c.cols);
  parallel_for(parts, [&](Index part) {
    Problem partial = problem;
    partial.c = sums.row_range({part * rows, (part + 1) * rows});
    partial.bias = {};
    partial.activation = Activation::none;
    compute_block(instance, partial, {}, {0, rows}, {0, sums.cols}, share(problem.a.cols, parts, part, unit));
  });
  finish_parts(problem, sums);
}

const char* refusal(const Instance& instance, const Problem& problem) {
  if (const char* reason = orientation_refusal(instance, problem)) return reason;
  const MatrixView c = oriented(instance, problem).c;
  return c.rows <= instance.block.m && c.cols <= instance.block.n ? nullptr : "c is larger than a block";
}

bool suits(const Instance& instance, const Problem& problem) {
  // Sums pass slowly from core to core. That pays if the depth dwarfs c, or if c has too few rows to cut.
  const Problem own = oriented(instance, problem);
  const MatrixView& c = own.c;
  // The columns of such a b are better cut than its depth.
  if (gemm::layout_of_b(own) == gemm::Layout::column && c.cols > kThin) return false;
  const Index least_depth = std::max(c.rows * (c.rows <= kThin ? 12 : 64), 2 * c.cols);
  return problem.a.cols >= least_depth && problem.count() == 1 && count_parts(problem) > 1 &&
         suits_orientation(instance, problem);
}

Index workspace(const Instance& instance, const Problem& problem) {
  const MatrixView c = oriented(instance, problem).c;
  const Index sums = count_parts(problem) * c.rows * round_up(c.cols, Tile::kPadding);
  return sums * Index{sizeof(float)} + std::max(block_workspace(instance, problem), epilogue_workspace(c.rows, c.cols));
}

void run(const Instance& instance, const Problem& problem) {
  gemm::for_each_item(problem, [&](const Problem& item) { run_item(instance, oriented(instance, item)); });
}

}  // namespace

extern constinit const gemm::Family splitk_matmul = {
    "splitk_matmul", gemm::Slicing::none, refusal, suits, workspace, run, block_for_the_cache};

}  // namespace tegula::TEGULA_ISA
