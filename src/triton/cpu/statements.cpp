// Scalars and control flow.

#include <algorithm>
#include <set>
#include <utility>

#include "triton/cpu/emitter.h"
#include "triton/ops.h"
#include "triton/parser.h"
#include "triton/rewrites.h"

namespace tegula::triton::cpu {

Kernel compile(std::string_view ttir, const Options& options) {
  return with_prepared(ttir, [&](const Module& module) { return Emitter(module.kernel(), options).run(); });
}

Emitter::Emitter(const Op& kernel, const Options& options)
    : kernel_(kernel),
      options_(options),
      fusion_(kernel, options.optimises),
      addresses_(kernel),
      streams_(kernel, fusion_, addresses_) {}

Kernel Emitter::run() {
  std::vector<Scalar> parameters;
  out_.line("namespace tegula::TEGULA_ISA::triton {");
  {
    const auto function = out_.scope("extern \"C\" TEGULA_API void tegula_kernel(const Program& program)");
    for (const Value* parameter : kernel_.body().arguments) {
      if (parameter->type.is_tensor()) kernel_.refuse("is not supported with a tensor for a parameter");
      const Scalar type = parameter->type.element;
      const std::string value = cat("argument<", stored_type(type), ">(program, ", parameters.size(), ')');
      scalars_[parameter] = {
          declare(lanes_type(type, 1), out_.fresh("v"), type == Scalar::i1 ? cat("truth(", value, " != 0)") : value)};
      parameters.push_back(type);
    }
    if (const auto count = static_cast<Index>(streams_.count()); count > 0) {
      const Index offset = arena_.take(count * Index{sizeof(Stream)}, 0, fusion_.last());
      out_.line("Stream* const streams = tile<Stream>(program, ", offset, ");");
    }
    emit(kernel_.regions.front(), [](const Op& /*terminator*/) {});
  }
  out_.line("}");
  return {kernel_.text("sym_name"), kernel_.location, parameters, out_.text(), arena_.size(), sites_};
}

// A goto may not pass an initialiser.
std::string Emitter::declare(const std::string& type, const std::string& name, const std::string& value,
                             bool is_const) {
  has_labels_ ? out_.line(type, ' ', name, "; ", name, " = ", value, ';')
              : out_.line(type, is_const ? " const " : " ", name, " = ", value, ';');
  return name;
}

int Emitter::add_site(const Op& op, std::string text) {
  sites_.push_back({op.location, std::move(text)});
  return static_cast<int>(sites_.size()) - 1;
}

void Emitter::emit(const Region& region, const Exit& exit) {
  const bool outer_has_labels = std::exchange(has_labels_, region.size() > 1);
  const std::string end = out_.fresh("end");
  for (const Block* block : region) {
    if (block != region.front()) out_.line(labels_.at(block), ":;");
    for (const Op* op : block->ops) {
      now_ = fusion_.start(*op);
      if (op != &block->terminator()) {
        emit(*op);
      } else if (!op->successors.empty()) {
        emit_branch(*op);
      } else {
        exit(*op);
        if (has_labels_) out_.line("goto ", end, ';');
      }
    }
  }
  if (has_labels_) out_.line(end, ":;");
  has_labels_ = outer_has_labels;
}

void Emitter::emit(const Op& op) {
  using Method = void (Emitter::*)(const Op&);
  static const std::map<std::string_view, Method> kMethods = {{"scf.if", &Emitter::emit_if},
                                                              {"scf.for", &Emitter::emit_for},
                                                              {"scf.while", &Emitter::emit_while},
                                                              {"tt.call", &Emitter::emit_call},
                                                              {"tt.load", &Emitter::emit_load},
                                                              {"tt.store", &Emitter::emit_store},
                                                              {"tt.reduce", &Emitter::emit_reduce},
                                                              {"tt.scan", &Emitter::emit_scan},
                                                              {"tt.join", &Emitter::emit_join},
                                                              {"tt.cat", &Emitter::emit_join},
                                                              {"tt.gather", &Emitter::emit_gather},
                                                              {"tt.histogram", &Emitter::emit_histogram},
                                                              {"tt.print", &Emitter::emit_print},
                                                              {"tt.assert", &Emitter::emit_assert},
                                                              {"tt.dot", &Emitter::emit_dot},
                                                              {"tt.dot_scaled", &Emitter::emit_dot},
                                                              {"tt.map_elementwise", &Emitter::emit_map}};
  if (!fusion_.is_needed(op) || is_idle(op)) return;
  if (const auto found = kMethods.find(op.name); found != kMethods.end()) return (this->*found->second)(op);
  if (op.name.starts_with("tt.atomic_")) return emit_atomic(op);
  if (op.results.empty()) op.refuse("is not supported");
  if (!op.result()->type.is_tensor()) return emit_scalar(op);

  if (op.name == "tt.reshape" && !is_view(op)) {
    // The order in memory is the same.
    return fill(dense_tile(op.result()->type.element, home(op.result()).data, op.operand(0)->type.shape),
                op.operand(0));
  }
  if (!is_view(op) && !is_elementwise(op)) op.refuse("is not supported");
  for (Value* result : op.results) {
    if (!fusion_.is_fused(result)) fill(home(result), result, true, look_ahead(op));
  }
}

void Emitter::emit_scalar(const Op& op) {
  const Value* result = op.result();
  if (is_elementwise(op)) {
    std::vector<Lanes> operands;
    operands.reserve(op.operands.size());
    for (const Value* operand : op.operands) operands.push_back(scalars_.at(operand));
    scalars_[result] = apply(op, operands);
    return;
  }
  Memo memo;
  std::string value;
  if (is_constant(op)) {
    value = constant(op);
  } else if (op.name == "tt.get_program_id" || op.name == "tt.get_num_programs") {
    value = cat(op.name == "tt.get_program_id" ? "program.id[" : "program.grid[",
                std::clamp<Index>(op.integer("axis"), 0, 2), ']');
  } else if (op.name == "tt.unsplat" || op.name == "tt.split") {
    for (std::size_t part = 0; part < op.results.size(); ++part) {
      const Position position(op.operand(0)->type.shape.size(), {cat(part)});
      scalars_[op.result(part)] = evaluate(op.operand(0), position, memo);
    }
    return;
  } else {
    op.refuse("is not supported");
  }
  scalars_[result] = {declare(lanes_type(result->type.element, 1), out_.fresh("v"), value)};
}

void Emitter::reserve(const Value* value, int last_use) {
  const Type& type = value->type;
  if (!type.is_tensor()) {
    scalars_[value] = {declare(lanes_type(type.element, 1), out_.fresh("v"), "0", false)};
  } else if (!tiles_.contains(value)) {
    tiles_.emplace(value, new_tile(type.element, type.shape, std::max(last_use, fusion_.last_use(value))));
  }
}

void Emitter::alias(const Value* value, const Value* same) {
  if (same->type.is_tensor()) {
    tiles_.insert_or_assign(value, tiles_.at(same));
  } else {
    scalars_[value] = scalars_.at(same);
  }
}

// All at once: the tensors may depend on the old scalars, and those on each other.
void Emitter::assign(const Values& to, const Values& from) {
  std::vector<std::string> assignments;
  for (std::size_t place = 0; place < to.size(); ++place) {
    Value* value = from.at(place);
    if (!value->type.is_tensor()) {
      const std::string copy = declare(lanes_type(value->type.element, 1), out_.fresh("v"), scalar(value));
      assignments.push_back(cat(scalar(to[place]), " = ", copy, ';'));
    } else if (const Tile& tile = tiles_.at(to[place]); fusion_.is_fused(value) || tiles_.at(value).data != tile.data) {
      fill(tile, value);
    }
  }
  for (const std::string& assignment : assignments) out_.line(assignment);
}

void Emitter::emit_branch(const Op& op) {
  const bool is_conditional = op.name == "cf.cond_br";
  if (!is_conditional && op.name != "cf.br") op.refuse("is not supported");
  for (const Block* target : op.successors) {
    if (!labels_.try_emplace(target, out_.fresh("block")).second) continue;
    for (const Value* argument : target->arguments) {
      const Type& type = argument->type;
      const int last_use = std::max(fusion_.start(*target->ops.front()), fusion_.last_use(argument));
      // No variable may hold a tile's address, since a later branch to the block would pass by its assignment.
      if (type.is_tensor()) tiles_.emplace(argument, place_tile(type.element, type.shape, last_use));
      reserve(argument, last_use);
    }
  }
  for (std::size_t way = 0; way < op.successors.size(); ++way) {
    const auto scope = out_.scope(is_conditional && way == 0 ? cat("if (", scalar(op.operand(0)), ')') : "");
    assign(op.successors[way]->arguments, is_conditional ? op.segment(way + 1) : op.operands);
    out_.line("goto ", labels_.at(op.successors[way]), ';');
  }
}

void Emitter::emit_if(const Op& op) {
  for (const Value* result : op.results) reserve(result, fusion_.end(op));
  for (std::size_t way = 0; way < op.regions.size() && !op.regions[way].empty(); ++way) {
    const auto scope = out_.scope(way == 0 ? cat("if (", scalar(op.operand(0)), ')') : "else");
    emit(op.regions[way], [&](const Op& yield) { assign(op.results, yield.operands); });
  }
}

void Emitter::emit_call(const Op& op) {
  const Values& parameters = op.body().arguments;
  for (const Value* value : op.results) reserve(value, fusion_.end(op));
  const auto scope = out_.scope();
  for (const Value* value : parameters) reserve(value, now_);
  assign(parameters, op.operands);
  emit(op.regions.front(), [&](const Op& exit) { assign(op.results, exit.operands); });
}

// A carried tensor has two tiles, which change places after each turn. So no turn copies it.
void Emitter::emit_for(const Op& op) {
  const Block& body = op.body();
  const Value* counter = body.arguments.at(0);
  const Values carried(body.arguments.begin() + 1, body.arguments.end());
  const Op& yield = body.terminator();
  std::vector<std::string> swaps;
  for (std::size_t place = 0; place < carried.size(); ++place) {
    const Value* result = op.result(place);
    const Type& type = result->type;
    if (!type.is_tensor()) {
      reserve(result, 0);
      alias(carried[place], result);
      continue;
    }
    for (const Value* value : {static_cast<const Value*>(carried[place]), result}) {
      Tile tile = new_tile(type.element, type.shape, fusion_.last_use(result));
      tile.data = declare(cat(stored_type(type.element), '*'), out_.fresh("t"), tile.data, false);
      tiles_.insert_or_assign(value, tile);
    }
    swaps.push_back(cat("std::swap(", tiles_.at(result).data, ", ", tiles_.at(carried[place]).data, ");"));
    const Value* next = yield.operand(place);
    const bool is_made_here =
        next->producer != nullptr && std::count(body.ops.begin(), body.ops.end(), next->producer) > 0;
    if (is_made_here && !fusion_.is_fused(next) && !is_loop(*next->producer)) tiles_.emplace(next, tiles_.at(result));
  }
  assign(carried, initial_values(op));

  const std::string index = out_.fresh("n");
  scalars_[counter] = {index};
  const char* view = op.has("unsignedCmp") ? "as_unsigned" : "";
  {
    const auto loop = out_.scope("for (", lanes_type(counter->type.element, 1), ' ', index, " = ",
                                 scalar(op.operand(0)), "; ", view, '(', index, ") < ", view, '(',
                                 scalar(op.operand(1)), "); ", index, " += ", scalar(op.operand(2)), ')');
    emit(op.regions.front(), [&](const Op& /*yield*/) {
      assign(op.results, yield.operands);
      for (const std::string& swap : swaps) out_.line(swap);
    });
  }
  for (std::size_t place = 0; place < carried.size(); ++place) alias(op.result(place), carried[place]);
}

void Emitter::emit_while(const Op& op) {
  const Values &before = op.body(0).arguments, &after = op.body(1).arguments;
  for (const Value* value : before) reserve(value, fusion_.end(op));
  for (std::size_t place = 0; place < after.size(); ++place) {
    reserve(op.result(place), fusion_.end(op));
    alias(after[place], op.result(place));
  }
  assign(before, op.operands);
  const auto loop = out_.scope("while (true)");
  emit(op.regions[0], [&](const Op& condition) {
    const std::string& goes_on = scalar(condition.operand(0));
    assign(op.results, Values(condition.operands.begin() + 1, condition.operands.end()));
    out_.line("if (!", goes_on, ") break;");
  });
  emit(op.regions[1], [&](const Op& yield) { assign(before, yield.operands); });
}

}  // namespace tegula::triton::cpu
