#include "triton/splitting.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "triton/ops.h"

namespace tegula::triton {
namespace {

constexpr int kDeepestCopy = 32;

bool is_pure(const Op* op) { return op != nullptr && op->results.size() == 1 && (is_elementwise(*op) || is_view(*op)); }

// Triton makes one tl.arange or constant serve both rows and columns, which would tie them together. So each
// tt.expand_dims gets its own, and if that is not enough, so does each access to memory and each user of a constant.
class Unsharing {
 public:
  Unsharing(Module& module, bool is_thorough) : module_(module), is_thorough_(is_thorough) {}

  void run(const Region& region) {
    replace_each(region, [&](Op* op, std::vector<Op*>& ops) {
      twins_.clear();
      const bool is_access = op->name == "tt.load" || op->name == "tt.store";
      for (Value*& operand : op->operands) {
        if (op->name == "tt.expand_dims" || (is_thorough_ && (is_access || is_splat(operand))))
          operand = twin_of(operand, ops, 0);
      }
      ops.push_back(op);
    });
  }

 private:
  Value* twin_of(Value* value, std::vector<Op*>& ops, int depth) {
    const Op* op = value->producer;
    const bool is_free = is_pure(op) && (!is_float(value->type.element) || is_splat(value));
    if (!is_free || !value->type.is_tensor() || depth == kDeepestCopy) return value;
    if (const auto found = twins_.find(value); found != twins_.end()) return found->second;
    std::vector<Value*> operands = op->operands;
    for (Value*& operand : operands) operand = twin_of(operand, ops, depth + 1);
    ops.push_back(module_.new_op(op->name, operands, value->type, *op));
    ops.back()->attributes = op->attributes;
    return twins_[value] = ops.back()->result();
  }

  Module& module_;
  bool is_thorough_;
  std::map<const Value*, Value*> twins_;
};

bool is_pointer(const Value* value) { return value->type.element == Scalar::pointer; }

// The parameter that a pointer is an offset from, as far as that can be told.
const Value* origin_of(const Value* pointer) {
  while (const Op* op = pointer->producer) {
    if (op->operands.empty() || !(op->name == "tt.addptr" || op->name == "tt.bitcast" || is_view(*op))) break;
    pointer = op->operand(0);
  }
  return pointer;
}

// Gives values that are computed alike one number. Triton does not merge those of different regions.
std::map<const Value*, int> number_values(const Op& kernel) {
  using Recipe = std::tuple<std::string, decltype(Op::attributes), std::vector<int>, Scalar, Scalar, Shape>;
  std::map<Recipe, int> known;
  std::map<const Value*, int> numbers;
  const auto number_of = [&](const Value* value) { return numbers.try_emplace(value, value->id).first->second; };
  walk(kernel.regions.front(), [&](const Op& op) {
    std::vector<int> operands;
    operands.reserve(op.operands.size());
    for (const Value* operand : op.operands) operands.push_back(number_of(operand));
    if (!is_pure(&op)) return;
    const Type& type = op.result()->type;
    const Recipe recipe{op.name, op.attributes, operands, type.element, type.pointee, type.shape};
    numbers[op.result()] = known.try_emplace(recipe, op.result()->id).first->second;
  });
  return numbers;
}

// Whether a lane may load what only another lane stores. Parts would then depend on each other.
bool lanes_share_memory(const Op& kernel) {
  const std::map<const Value*, int> numbers = number_values(kernel);
  std::set<const Value*> loaded, stored_origins;
  std::set<int> stored;
  walk(kernel.regions.front(), [&](const Op& op) {
    if (op.name == "tt.load") loaded.insert(op.operand(0));
    if (writes_memory(op)) stored.insert(numbers.at(op.operand(0))), stored_origins.insert(origin_of(op.operand(0)));
  });
  return std::any_of(loaded.begin(), loaded.end(), [&](const Value* pointer) {
    return !stored.contains(numbers.at(pointer)) && stored_origins.contains(origin_of(pointer));
  });
}

// The sets of axes that must have the same length.
class Axes {
 public:
  using Axis = std::pair<int, std::size_t>;  // a value's id, and one of its axes

  explicit Axes(const Op& kernel) {
    walk(kernel.regions.front(), [&](const Op& op) { link(op); });
    // A part must load just the elements that it stores. Unsharing may have given the two accesses their own pointers.
    for (const Value* load : loaded_) {
      for (const Value* store : stored_) {
        if (origin_of(load) == origin_of(store) && load->type.shape == store->type.shape) unite(load, store);
      }
    }
  }

  Axis root(Axis axis) {
    for (auto found = parents_.find(axis); found != parents_.end(); found = parents_.find(axis)) axis = found->second;
    return axis;
  }

  // The longest that can be split.
  std::optional<Axis> choose() {
    std::set<Axis> barred;
    std::map<Axis, Index> lengths;
    for (const Axis& axis : pinned_) barred.insert(root(axis));
    for (const Value* value : values_) {
      std::set<Axis> seen;
      for (std::size_t axis = 0; axis < value->type.shape.size(); ++axis) {
        const Axis set = root({value->id, axis});
        lengths[set] = value->type.shape[axis];
        if (!seen.insert(set).second) barred.insert(set);
      }
    }
    std::optional<Axis> best;
    for (const auto& entry : lengths) {
      const auto is_in = [&](const Value* value) { return find_in(value, entry.first).has_value(); };
      const bool is_longer = entry.second > (best ? lengths[*best] : 1);
      if (is_longer && !barred.contains(entry.first) && std::all_of(stored_.begin(), stored_.end(), is_in))
        best = entry.first;
    }
    return has_barrier_ || stored_.empty() ? std::nullopt : best;
  }

  std::optional<std::size_t> find_in(const Value* value, Axis set) {
    for (std::size_t axis = 0; axis < value->type.shape.size(); ++axis) {
      if (root({value->id, axis}) == set) return axis;
    }
    return {};
  }

  const std::vector<Value*>& values() const { return values_; }

 private:
  void unite(Axis a, Axis b) {
    if (a = root(a), b = root(b); a != b) parents_[std::max(a, b)] = std::min(a, b);
  }

  void unite(const Value* a, const Value* b) {
    for (std::size_t axis = 0; axis < std::min(a->type.shape.size(), b->type.shape.size()); ++axis)
      unite({a->id, axis}, {b->id, axis});
  }

  void pin(const std::vector<Value*>& values) {
    for (const Value* value : values) {
      for (std::size_t axis = 0; axis < value->type.shape.size(); ++axis) pinned_.emplace_back(value->id, axis);
    }
  }

  void link_reduction(const Op& op) {
    const auto reduced = static_cast<std::size_t>(op.integer("axis"));
    pinned_.emplace_back(op.operand(0)->id, reduced);
    for (const Value* operand : op.operands) unite(operand, op.operand(0));
    for (const Value* result : op.results) {
      for (std::size_t axis = 0; axis < result->type.shape.size(); ++axis)
        unite({result->id, axis}, {op.operand(0)->id, axis + (op.name == "tt.reduce" && axis >= reduced)});
    }
  }

  void link_regions(const Op& op) {
    const bool is_for = op.name == "scf.for";
    for (std::size_t place = 0; place < op.results.size(); ++place) {
      for (std::size_t way = 0; way < op.regions.size(); ++way)
        unite(op.result(place), op.body(way).terminator().operand(place));
      if (is_for)
        unite(op.result(place), op.operand(place + 3)), unite(op.result(place), op.body().arguments.at(place + 1));
    }
  }

  void link_while(const Op& op) {
    const Block &before = op.body(0), &after = op.body(1);
    for (std::size_t place = 0; place < before.arguments.size(); ++place) {
      unite(before.arguments[place], op.operand(place));
      unite(before.arguments[place], after.terminator().operand(place));
    }
    for (std::size_t place = 0; place < after.arguments.size(); ++place) {
      unite(after.arguments[place], op.result(place));
      unite(after.arguments[place], before.terminator().operand(place + 1));
    }
  }

  void link(const Op& op) {
    values_.insert(values_.end(), op.results.begin(), op.results.end());
    for (const Region& region : op.regions) {
      for (const Block* block : region) values_.insert(values_.end(), block->arguments.begin(), block->arguments.end());
    }
    if (op.name == "tt.load") loaded_.push_back(op.operand(0));
    if (writes_memory(op)) stored_.push_back(op.operand(0));
    // Lanes then pass values to each other through memory.
    has_barrier_ = has_barrier_ || op.name.ends_with(".barrier");

    if (is_elementwise(op) || op.name == "tt.load" || op.name == "tt.store") {
      for (const Value* operand : op.operands) unite(operand, op.results.empty() ? op.operand(0) : op.result());
    } else if (const auto map = axis_map(op)) {
      for (std::size_t axis = 0; axis < map->size(); ++axis) {
        if (const auto from = (*map)[axis]) unite({op.result()->id, axis}, {op.operand(0)->id, *from});
      }
    } else if (op.name == "tt.reduce" || op.name == "tt.scan") {
      link_reduction(op);
    } else if (op.name == "scf.for" || op.name == "scf.if") {
      link_regions(op);
    } else if (op.name == "scf.while" && std::ranges::none_of(op.operands, is_pointer)) {
      link_while(op);
    } else if (op.name != "scf.yield" && op.name != "scf.condition" && (!is_view(op) || op.name == "tt.split")) {
      pin(op.operands), pin(op.results);
      for (const Region& region : op.regions) {
        for (const Block* block : region) pin(block->arguments), pin(block->terminator().operands);
      }
    }
  }

  std::map<Axis, Axis> parents_;
  std::vector<Axis> pinned_;
  std::vector<Value*> values_;
  std::vector<const Value*> loaded_, stored_;
  bool has_barrier_ = false;
};

// Each of these ranges keeps its users, and starts further on in the second part.
void offset_ranges(Module& module, const Region& region, const std::set<const Op*>& ranges, int bit) {
  replace_each(region, [&](Op* op, std::vector<Op*>& ops) {
    ops.push_back(op);
    if (!ranges.contains(op)) return;
    const Type type = op->result()->type;
    const auto append = [&](std::string_view name, std::vector<Value*> operands, const Type& result) {
      return ops.emplace_back(module.new_op(std::string(name), std::move(operands), result, *op));
    };
    Op* which = append(kPartBit, {}, type.scalar());
    Op* length = append("arith.constant", {}, type.scalar());
    which->attributes["bit"] = std::to_string(bit);
    length->attributes["value"] = std::to_string(type.shape.at(0));
    Op* offset = append("arith.muli", {which->result(), length->result()}, type.scalar());
    Op* offsets = append("tt.splat", offset->results, type);
    Op* sum = append("arith.addi", {}, type);
    swap_results(*op, *sum);
    sum->operands = {op->result(), offsets->result()};
  });
}

}  // namespace

bool halve_tiles(Module& module, int bit) {
  const Op& kernel = module.kernel();
  if (bit == 0) {
    if (lanes_share_memory(kernel)) return false;
    Unsharing(module, false).run(kernel.regions.front());
  }
  // Not at once, since it also unties the stores of unrelated tiles, and then no axis is in them all.
  if (!Axes(kernel).choose()) Unsharing(module, true).run(kernel.regions.front());
  Axes axes(kernel);
  const auto chosen = axes.choose();
  if (!chosen) return false;
  std::set<const Op*> ranges;
  for (Value* value : axes.values()) {
    const auto axis = axes.find_in(value, *chosen);
    if (!axis) continue;
    value->type.shape[*axis] /= 2;
    if (value->comes_from("tt.make_range")) ranges.insert(value->producer);
  }
  offset_ranges(module, kernel.regions.front(), ranges, bit);
  return true;
}

}  // namespace tegula::triton
