#include "triton/ops.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace tegula::triton {

bool is_elementwise(const Op& op) {
  static const std::set<std::string_view> kOthers = {
      "tt.addptr",  "tt.bitcast",     "tt.clampf",       "tt.extern_elementwise", "tt.fp_to_fp",  "tt.int_to_ptr",
      "tt.mulhiui", "tt.approx_divf", "tt.precise_divf", "tt.precise_sqrt",       "tt.ptr_to_int"};
  if (op.name == "arith.constant" || op.results.size() != 1 || !op.regions.empty()) return false;
  return op.name.starts_with("arith.") || op.name.starts_with("math.") || kOthers.contains(op.name);
}

bool is_view(const Op& op) {
  static const std::set<std::string_view> kViews = {"arith.constant", "ub.poison", "tt.splat", "tt.make_range",
                                                    "tt.split"};
  return kViews.contains(op.name) || axis_map(op);
}

std::optional<AxisMap> axis_map(const Op& op) {
  const bool keeps_order = op.name == "tt.expand_dims" || op.name == "tt.reshape";
  if (!keeps_order && op.name != "tt.broadcast" && op.name != "tt.trans") return {};
  const Shape &from = op.operand(0)->type.shape, &to = op.result()->type.shape;
  AxisMap map(to.size());
  if (keeps_order) {
    std::size_t next = 0;
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      while (next < from.size() && from[next] == 1) ++next;
      if (to[axis] == 1) continue;
      if (next == from.size() || from[next] != to[axis]) return {};
      map[axis] = next++;
    }
    return map;
  }
  std::vector<Index> order(to.size());
  std::iota(order.begin(), order.end(), 0);
  if (op.name == "tt.trans") order = op.integers("order");
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (from.at(order.at(axis)) > 1) map[axis] = order[axis];
  }
  return map;
}

bool is_zero(const Value* value) {
  return value->comes_from("arith.constant") &&
         value->producer->literal().find_first_not_of("0.e+") == std::string_view::npos;
}

bool is_idle(const Op& op) {
  static const std::set<std::string_view> kNames = {"ttg.barrier", "gpu.barrier", "llvm.intr.assume",
                                                    "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"};
  return kNames.contains(op.name);
}

bool writes_memory(const Op& op) { return op.name == "tt.store" || op.name.starts_with("tt.atomic_"); }

std::vector<Value*> initial_values(const Op& loop) {
  constexpr std::size_t kBoundsAndStep = 3;
  if (loop.operands.size() < kBoundsAndStep + loop.results.size()) loop.refuse("has too few operands");
  return {loop.operands.begin() + kBoundsAndStep, loop.operands.end()};
}

}  // namespace tegula::triton
