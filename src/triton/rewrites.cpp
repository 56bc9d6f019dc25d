#include "triton/rewrites.h"

#include <algorithm>
#include <utility>

#include "triton/ops.h"
#include "triton/parser.h"

namespace tegula::triton {
namespace {

// Reverse post-order, without recursion, since a function may have any number of blocks.
void order_blocks(Region& region) {
  if (region.empty()) return;
  Region finished;
  std::map<Block*, bool> is_finished{{region.front(), false}};
  std::vector<std::pair<Block*, std::size_t>> path{{region.front(), 0}};
  while (!path.empty()) {
    auto& [block, next] = path.back();
    const Op& last = block->terminator();
    if (next == last.successors.size()) {
      finished.push_back(block);
      is_finished[block] = true;
      path.pop_back();
    } else if (const auto [entry, is_new] = is_finished.try_emplace(last.successors[next++], false); is_new) {
      path.emplace_back(entry->first, 0);
    } else if (!entry->second) {
      last.refuse("is not supported where it closes a loop");
    }
  }
  region.assign(finished.rbegin(), finished.rend());
}

class Inliner {
 public:
  explicit Inliner(Module& module) : module_(module) {}

  // Every use is looked up among the values in scope, so the copy has none before its definition.
  Region copy(Region from, int depth) {
    if (depth > kDeepestNesting)
      throw CompileError("calls and regions nest more than " + std::to_string(kDeepestNesting) + " deep");
    order_blocks(from);
    Region to;
    std::map<const Block*, Block*> blocks;
    std::vector<const Value*> scope;
    for (const Block* block : from) to.push_back(blocks[block] = module_.new_block());
    for (const Block* block : from) {
      for (const Value* argument : block->arguments)
        blocks[block]->arguments.push_back(define(argument, nullptr, scope));
      for (const Op* op : block->ops) {
        Op* twin = copy(*op, depth);
        if (!op->successors.empty() && op != &block->terminator()) op->refuse("does not end its block");
        for (const Block* successor : op->successors) twin->successors.push_back(blocks.at(successor));
        for (const Value* result : op->results) twin->results.push_back(define(result, twin, scope));
        blocks[block]->ops.push_back(twin);
      }
    }
    for (const Value* value : scope) twins_.erase(value);
    return to;
  }

  // A copy with a block for each path that reaches one, so that none has arguments. A path defines a value before it
  // uses it, and only once, so taking paths depth first keeps each twin for as long as it is needed.
  Region unfold(const Region& from) {
    struct Edge {
      const Block* target;
      std::vector<Value*> arguments;
      Block* twin;
    };
    const std::size_t most_ops = kMostGrowth * count_ops(from);
    std::size_t ops = 0;
    std::vector<const Value*> scope;
    Region to{module_.new_block()};
    to.front()->arguments = from.front()->arguments;
    for (std::vector<Edge> pending{{from.front(), from.front()->arguments, to.front()}}; !pending.empty();) {
      const Edge edge = std::move(pending.back());
      pending.pop_back();
      for (std::size_t place = 0; place < edge.target->arguments.size(); ++place)
        twins_[edge.target->arguments[place]] = edge.arguments.at(place);
      for (const Op* op : edge.target->ops) {
        Op* twin = edge.twin->ops.emplace_back(copy(*op, 0));
        for (const Value* result : op->results) twin->results.push_back(define(result, twin, scope));
      }
      const std::vector<Block*>& ways = edge.target->terminator().successors;
      Op& branch = *edge.twin->ops.back();
      if (ops += count_ops({edge.twin}); ops > most_ops)
        branch.refuse("is not supported on Ascend after so many branches that hold a return and whose ways meet again");
      for (std::size_t way = 0; way < ways.size(); ++way) {
        branch.successors.push_back(to.emplace_back(module_.new_block()));
        pending.push_back({ways[way], ways.size() == 1 ? branch.operands : branch.segment(way + 1), to.back()});
      }
      if (!ways.empty()) branch.operands.resize(ways.size() == 1 ? 0 : 1);
    }
    order_blocks(to);
    return to;
  }

 private:
  // Each branch whose ways meet again doubles what follows it.
  static constexpr std::size_t kMostGrowth = 16;

  static std::size_t count_ops(const Region& region) {
    std::size_t count = 0;
    walk(region, [&](const Op& /*op*/) { ++count; });
    return count;
  }

  Value* define(const Value* value, Op* producer, std::vector<const Value*>& scope) {
    scope.push_back(value);
    return twins_[value] = module_.new_value(value->type, producer);
  }

  Op* copy(const Op& op, int depth) {
    Op* twin = module_.new_op({.name = op.name, .attributes = op.attributes, .location = op.location});
    for (const Value* operand : op.operands) {
      const auto found = twins_.find(operand);
      if (found == twins_.end()) op.refuse("uses a value before its definition, or outside its region");
      twin->operands.push_back(found->second);
    }
    for (const Region& region : op.regions) twin->regions.push_back(copy(region, depth + 1));
    if (op.name != "tt.call") return twin;
    for (const Op* function : module_.functions) {
      if (function->text("sym_name") == op.text("callee"))
        twin->regions = {Inliner(module_).copy(function->regions.at(0), depth + 1)};
    }
    return twin;
  }

  Module& module_;
  std::map<const Value*, Value*> twins_;
};

class CarriedOffsets {
 public:
  CarriedOffsets(Module& module, Op& loop) : module_(module), loop_(loop), body_(loop.body()) {}

  // The ops that must stand before the loop, and those that must follow it.
  std::vector<Op*> before, after;

  void run() {
    for (std::size_t place = 0; place < loop_.results.size(); ++place) {
      if (const std::vector<Value*> steps = steps_of(place); !steps.empty()) rewrite(place, steps);
    }
  }

 private:
  // The uniform tensors that one turn adds to a carried value, or none if it does anything else.
  std::vector<Value*> steps_of(std::size_t place) const {
    std::vector<Value*> steps;
    const Value* carried = body_.arguments.at(place + 1);
    for (Value* value = body_.terminator().operand(place); value != carried;) {
      if (!value->type.is_tensor() || !(value->comes_from("tt.addptr") || value->comes_from("arith.addi"))) return {};
      Value* step = value->producer->operand(1);
      value = value->producer->operand(0);
      if (!is_splat(step) && value->type.element != Scalar::pointer) std::swap(value, step);
      if (!is_splat(step)) return {};
      steps.push_back(step);
    }
    return steps;
  }

  Value* append(std::vector<Op*>& ops, std::string name, std::vector<Value*> operands, Type type) {
    return ops.emplace_back(module_.new_op(std::move(name), std::move(operands), std::move(type), loop_))->result();
  }

  Value* constant(std::vector<Op*>& ops, std::string_view literal, const Type& type) {
    Value* value = append(ops, "arith.constant", {}, type);
    value->producer->attributes["value"] = literal;
    return value;
  }

  // Makes `tensor`, which keeps its users, start + offset.
  void redefine(std::vector<Op*>& ops, Value* tensor, Value* start, Value* offset) {
    Value* offsets = append(ops, "tt.splat", {offset}, {.element = offset->type.element, .shape = tensor->type.shape});
    append(ops, start->type.element == Scalar::pointer ? "tt.addptr" : "arith.addi", {start, offsets}, tensor->type);
    ops.back()->results = {tensor};
    tensor->producer = ops.back();
  }

  void rewrite(std::size_t place, const std::vector<Value*>& steps) {
    Value* const start = loop_.operand(place + 3);
    const Type type{start->type.element == Scalar::pointer ? Scalar::i64 : start->type.element};
    Value* offset = module_.new_value(type);
    std::vector<Op*> head, tail;
    redefine(head, std::exchange(body_.arguments[place + 1], offset), start, offset);
    for (const Value* uniform : steps) {
      Value* step = uniform->comes_from("tt.splat")
                        ? uniform->producer->operand(0)
                        : constant(tail, uniform->producer->literal(), uniform->type.scalar());
      if (step->type.element != type.element) step = append(tail, "arith.extsi", {step}, type);
      offset = append(tail, "arith.addi", {offset, step}, type);
    }
    body_.ops.back()->operands[place] = offset;
    body_.ops.insert(body_.ops.end() - 1, tail.begin(), tail.end());
    body_.ops.insert(body_.ops.begin(), head.begin(), head.end());

    loop_.operands[place + 3] = constant(before, "0", type);
    Value* const total = module_.new_value(type, &loop_);
    redefine(after, std::exchange(loop_.results[place], total), start, total);
  }

  Module& module_;
  Op& loop_;
  Block& body_;
};

// Inner loops first, so that an outer one sees what they add.
void carry_offsets(Module& module, const Region& region) {
  replace_each(region, [&](Op* op, std::vector<Op*>& ops) {
    if (op->name != "scf.for") return ops.push_back(op);
    CarriedOffsets loop(module, *op);
    loop.run();
    ops.insert(ops.end(), loop.before.begin(), loop.before.end());
    ops.push_back(op);
    ops.insert(ops.end(), loop.after.begin(), loop.after.end());
  });
}

bool accumulates_narrow_floats(const Op& op) {
  if ((op.name != "tt.reduce" && op.name != "tt.scan") || op.results.size() != 1) return false;
  const Block& body = op.body();
  if (!is_narrow_float(op.result()->type.element) || body.ops.size() != 2) return false;
  const Op& step = *body.ops.front();
  return (step.name == "arith.addf" || step.name == "arith.mulf") &&
         std::is_permutation(step.operands.begin(), step.operands.end(), body.arguments.begin(), body.arguments.end());
}

// A GPU adds in a tree. One after another, a bf16 sum of ones would stop at 256.
void widen_totals(Module& module, const Region& region) {
  replace_each(region, [&](Op* op, std::vector<Op*>& ops) {
    if (!accumulates_narrow_floats(*op)) return ops.push_back(op);
    const auto wide = [](const Value* value) { return Type{.element = Scalar::f32, .shape = value->type.shape}; };
    Op* widening = module.new_op("arith.extf", {op->operand(0)}, wide(op->operand(0)), *op);
    Op* rounding = module.new_op("arith.truncf", {}, wide(op->result()), *op);
    swap_results(*op, *rounding);
    op->operands = widening->results;
    rounding->operands = op->results;
    for (Value* argument : op->body().arguments) argument->type.element = Scalar::f32;
    op->body().ops.front()->result()->type.element = Scalar::f32;
    ops.insert(ops.end(), {widening, op, rounding});
  });
}

}  // namespace

void prepare(Module& module) {
  Op& kernel = module.kernel();
  kernel.body();  // It throws if there is none.
  kernel.regions = {Inliner(module).copy(kernel.regions.front(), 0)};
  carry_offsets(module, kernel.regions.front());
  widen_totals(module, kernel.regions.front());
}

void unfold_branches(Module& module) {
  Region& body = module.kernel().regions.front();
  if (body.size() > 1) body = Inliner(module).unfold(body);
}

}  // namespace tegula::triton
