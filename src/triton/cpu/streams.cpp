#include "triton/cpu/streams.h"

#include <algorithm>
#include <set>

#include "triton/ops.h"

namespace tegula::triton::cpu {
namespace {

// Beyond these, the prefetched tiles would only push each other out of the cache, or be too few lines to matter.
constexpr Index kLargestTile = 64 << 10, kShortestRow = kCacheLine;
constexpr Index kCostOfAFunction = 10;

bool is_stream(const Op& op, const Addresses& addresses) {
  const Affine* form = op.name == "tt.load" || op.name == "tt.store" ? addresses.affine(op.operand(0)) : nullptr;
  if (form == nullptr) return false;
  const Type& type = op.operand(0)->type;
  const Index bytes = bytes_of(type.pointee);
  return type.shape.size() <= 2 && form->strides.back()->is(bytes) && type.shape.back() * bytes >= kShortestRow &&
         count_of(type.shape) * bytes <= kLargestTile;
}

// What the op's own loop computes, if it has one.
const Value* computed_by(const Op& op, const Fusion& fusion) {
  if (op.name == "tt.reduce") return op.operand(0);
  if (op.name == "tt.store") return fusion.is_fused(op.operand(1)) ? op.operand(1) : nullptr;
  return is_elementwise(op) && fusion.is_needed(op) && !fusion.is_fused(op.result()) ? op.result() : nullptr;
}

Index cost_of(const Value* value, const Op& loop, const Fusion& fusion, std::set<const Value*>& seen) {
  if ((!fusion.is_fused(value) && value->producer != &loop) || !seen.insert(value).second) return 0;
  const Op& op = *value->producer;
  Index cost = op.name.starts_with("math.") || op.name == "tt.extern_elementwise" ? kCostOfAFunction : !is_view(op);
  for (const Value* operand : op.operands) cost += cost_of(operand, loop, fusion, seen);
  return cost;
}

}  // namespace

Streams::Streams(const Op& kernel, const Fusion& fusion, const Addresses& addresses) {
  for (const Block* block : kernel.regions.front()) share(*block, fusion, addresses);
  walk(kernel.regions.front(), [&](const Op& op) {
    for (const Region& region : op.regions) {
      for (const Block* block : region) share(*block, fusion, addresses);
    }
  });
}

// Each goes to the loop with the most work left to hide it behind.
void Streams::share(const Block& block, const Fusion& fusion, const Addresses& addresses) {
  std::map<Shape, std::vector<std::pair<Index, const Op*>>> loops;
  for (const Op* op : block.ops) {
    if (const Value* value = computed_by(*op, fusion); value != nullptr && value->type.is_tensor()) {
      std::set<const Value*> seen;
      loops[value->type.shape].emplace_back(costs_[op] = cost_of(value, *op, fusion, seen), op);
    }
  }
  for (const Op* access : block.ops) {
    const auto found = is_stream(*access, addresses) ? loops.find(access->operand(0)->type.shape) : loops.end();
    if (found == loops.end()) continue;
    auto& [cost, loop] = *std::max_element(found->second.begin(), found->second.end(),
                                           [](const auto& a, const auto& b) { return a.first < b.first; });
    cost /= 2;
    served_[loop].push_back(access);
    numbers_.emplace(access, numbers_.size());
  }
}

std::optional<std::size_t> Streams::number(const Op& access) const {
  const auto found = numbers_.find(&access);
  return found == numbers_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<const Op*> Streams::served_by(const Op& op) const {
  const auto found = served_.find(&op);
  return found == served_.end() ? std::vector<const Op*>{} : found->second;
}

}  // namespace tegula::triton::cpu
