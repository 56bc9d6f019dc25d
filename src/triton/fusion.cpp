#include "triton/fusion.h"

#include <algorithm>
#include <set>

#include "triton/ops.h"

namespace tegula::triton {
namespace {

// Bounds the size of a loop's body, and the emitter's recursion.
constexpr int kLongestChain = 64;

// These read an element more than once, out of order or lane by lane.
bool needs_kept_operands(const Op& op) {
  static const std::set<std::string_view> kNames = {"tt.broadcast", "tt.trans", "tt.split",          "tt.gather",
                                                    "tt.histogram", "tt.scan",  "tt.map_elementwise"};
  return kNames.contains(op.name);
}

}  // namespace

Fusion::Fusion(const Op& kernel, bool fuses) {
  number(kernel.regions.front(), nullptr);
  std::for_each(ops_.rbegin(), ops_.rend(), [this](const Op* op) { find_users(*op); });
  for (const Op* op : ops_) decide(*op, fuses);
  std::for_each(ops_.rbegin(), ops_.rend(), [this](const Op* op) { extend_lives(*op); });
}

void Fusion::number(const Region& region, const Op* parent) {
  for (const Block* block : region) {
    for (const Value* argument : block->arguments) values_[argument].defined = next_;
    for (const Op* op : block->ops) {
      ops_.push_back(op);
      if (writes_memory(*op)) writes_.push_back(op);
      const int start = ++next_;
      for (const Region& inner : op->regions) number(inner, op);
      places_[op] = {start, op->regions.empty() ? start : ++next_, parent, block};
      for (const Value* result : op->results) values_[result].defined = values_[result].last_use = next_;
    }
  }
}

void Fusion::find_users(const Op& op) {
  Place& place = places_[&op];
  place.is_needed = !is_view(op) && !is_elementwise(op);
  for (const Value* result : op.results) {
    Facts& facts = values_[result];
    place.is_needed = place.is_needed || !facts.users.empty();
    if (facts.users.empty()) continue;
    // x * x is one reading.
    const Op& user = *facts.users.front();
    const bool has_one_user = facts.users.back() == &user && (facts.users.size() == 1 || is_elementwise(user));
    facts.is_read_once = has_one_user && places_[&user].block == place.block && !needs_kept_operands(user) &&
                         (!is_view(user) || values_[user.result()].is_read_once);
  }
  if (!place.is_needed) return;
  for (const Value* operand : op.operands) values_[operand].users.push_back(&op);
}

void Fusion::decide(const Op& op, bool fuses) {
  if (!is_view(op) && !is_elementwise(op)) return;
  bool has_only_indices = true;
  int depth = 0;
  for (const Value* operand : op.operands) {
    has_only_indices = has_only_indices && (!operand->type.is_tensor() || facts(operand).is_index);
    depth = std::max(depth, facts(operand).depth);
  }
  for (const Value* result : op.results) {
    if (!result->type.is_tensor() || depth == kLongestChain) continue;
    Facts& facts = values_[result];
    facts.is_index = has_only_indices && !is_float(result->type.element);
    facts.is_fused = is_view(op) || (fuses && (facts.is_index || facts.is_read_once));
    facts.depth = facts.is_fused ? depth + 1 : 0;
  }
}

void Fusion::extend_lives(const Op& op) {
  if (!is_needed(op)) return;
  int reach = start(op);
  for (const Value* result : op.results) {
    if (is_fused(result)) reach = std::max(reach, last_use(result));
  }
  for (const Value* operand : op.operands) {
    Facts& facts = values_[operand];
    facts.last_use = std::max(facts.last_use, reach);
    // The next turn of a loop reads it again.
    for (const Op* outer = places_[&op].parent; outer != nullptr && start(*outer) > facts.defined;
         outer = places_[outer].parent) {
      if (is_loop(*outer)) facts.last_use = std::max(facts.last_use, end(*outer));
    }
  }
}

std::vector<const Value*> Fusion::sources(const Value* value) const {
  std::vector<const Value*> kept, pending{value};
  std::set<const Value*> seen;
  while (!pending.empty()) {
    const Value* next = pending.back();
    pending.pop_back();
    if (!next->type.is_tensor() || !seen.insert(next).second) continue;
    if (is_fused(next)) {
      pending.insert(pending.end(), next->producer->operands.begin(), next->producer->operands.end());
    } else {
      kept.push_back(next);
    }
  }
  return kept;
}

bool Fusion::can_stay_in_place(const Op& load) const {
  const auto next =
      std::partition_point(writes_.begin(), writes_.end(), [&](const Op* op) { return start(*op) < start(load); });
  if (load.has("isVolatile") || next == writes_.end()) return !load.has("isVolatile");
  return last_use(load.result()) < start(**next) + ((*next)->name == "tt.store" ? 1 : 0);
}

}  // namespace tegula::triton
