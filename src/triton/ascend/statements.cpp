// Scalars and control flow.

#include <algorithm>
#include <cctype>

#include "triton/ascend/emitter.h"
#include "triton/ascend/expressions.h"
#include "triton/ops.h"
#include "triton/parser.h"
#include "triton/splitting.h"

namespace tegula::triton::ascend {
namespace {

// Of npu/triton/memory.h.
constexpr Index kFirstTileAddress = 96;

void check_types(const Op& op, const std::vector<Value*>& values) {
  for (const Value* value : values) {
    const Scalar type = value->type.element;
    if (type == Scalar::f64 || (is_float(type) && bytes_of(type) == 1))
      op.refuse(cat("is not supported on Ascend for ", name_of(type)));
  }
}

bool only_returns(const Block& block) { return block.ops.front()->name == "tt.return"; }

// Without its folder, and safe in a comment.
std::string short_place(const std::string& location) {
  std::string place = location.substr(location.rfind('/') + 1);
  std::erase_if(place, [](unsigned char letter) {
    return std::isalnum(letter) == 0 &&
           std::string_view("._-:").find(static_cast<char>(letter)) == std::string_view::npos;
  });
  return place;
}

}  // namespace

Emitter::Emitter(const Op& kernel) : kernel_(kernel), fusion_(kernel, true), addresses_(kernel) {}

Emitted Emitter::run() {
  walk(kernel_.regions.front(), [](const Op& op) { check_types(op, op.operands), check_types(op, op.results); });
  arena_.take(kFirstTileAddress, 0, fusion_.last());
  {
    const auto function = out_.scope();
    const Values& parameters = kernel_.body().arguments;
    check_types(kernel_, parameters);
    for (std::size_t place = 0; place < parameters.size(); ++place) {
      if (parameters[place]->type.is_tensor()) kernel_.refuse("is not supported with a tensor for a parameter");
      const Scalar type = parameters[place]->type.element;
      const std::string word = cat("arguments.a", place);
      scalars_[parameters[place]] =
          is_float(type) || type == Scalar::i1
              ? declare(held_type(type), cat("from_bits<", stored_type(type), ">(", word, ')'))
              : word;
    }
    emit_until_return(&kernel_.body(), 0);
  }
  tiles_.clear();
  emitted_.body = out_.text();
  emitted_.end_of_tiles = arena_.size();
  return emitted_;
}

std::string Emitter::declare(std::string_view type, const std::string& value, bool is_const) {
  std::string name = out_.fresh("v");
  out_.line(is_const ? "const " : "", type, ' ', name, " = ", value, ';');
  return name;
}

// Branches come from early returns. Their ways never meet again, so each can be a scope.
void Emitter::emit_until_return(const Block* block, int depth) {
  while (true) {
    emit(*block);
    const Op& branch = block->terminator();
    const std::vector<Block*>& ways = branch.successors;
    if (ways.empty()) return;
    if (ways.size() > 2) branch.refuse("is not supported on Ascend");
    if (depth == kDeepestNesting) branch.refuse(cat("is not supported on Ascend more than ", depth, " deep"));
    block = ways.front();
    if (ways.size() == 1) continue;
    if (only_returns(*block)) {
      out_.line("if (", scalar(branch.operand(0)), ") return;");
      block = ways.back();
      continue;
    }
    // The second way has the earlier numbers, and time must not go back.
    const auto scope = out_.scope("if (!", scalar(branch.operand(0)), ')');
    emit_until_return(ways.back(), depth + 1);
    out_.line("return;");
  }
}

// Without its terminator.
void Emitter::emit(const Block& block) {
  for (const Op* op : block.ops) {
    if (!is_in_reduction_) now_ = fusion_.start(*op);
    if (op != &block.terminator()) emit(*op);
  }
}

void Emitter::emit(const Op& op) {
  using Method = void (Emitter::*)(const Op&);
  static const std::map<std::string_view, Method> kMethods = {{"scf.if", &Emitter::emit_if},
                                                              {"scf.for", &Emitter::emit_for},
                                                              {"scf.while", &Emitter::emit_while},
                                                              {"tt.load", &Emitter::emit_load},
                                                              {"tt.store", &Emitter::emit_store},
                                                              {"tt.dot", &Emitter::emit_dot},
                                                              {"tt.reduce", &Emitter::emit_reduce_or_scan},
                                                              {"tt.scan", &Emitter::emit_reduce_or_scan}};
  if (!fusion_.is_needed(op) || is_idle(op)) return;
  const auto method = kMethods.find(op.name);
  const bool is_tensor = op.results.size() == 1 && op.result()->type.is_tensor();
  if (method == kMethods.end() &&
      (op.results.size() != 1 || (is_tensor && !is_view(op) && !is_elementwise(op) && op.name != "tt.reshape"))) {
    op.refuse("is not supported on Ascend");
  }
  if (is_tensor && fusion_.is_fused(op.result())) return;
  if (op.name != "arith.constant" && !op.location.empty() && op.location != place_)
    out_.line("// ", short_place(place_ = op.location));

  if (method != kMethods.end()) return (this->*method->second)(op);
  if (!is_tensor) return emit_scalar(op);
  reserve(op.result());
  compute(op.result(), tiles_.at(op.result()));
}

void Emitter::emit_scalar(const Op& op) {
  std::string& name = scalars_[op.result()];
  if (is_elementwise(op)) {
    std::vector<std::string> operands;
    operands.reserve(op.operands.size());
    for (const Value* operand : op.operands) operands.push_back(scalar(operand));
    name = apply(op, operands);
  } else if (is_constant(op)) {
    name = constant(op);
  } else if (op.name == "tt.get_program_id" || op.name == "tt.get_num_programs") {
    const char axis = "xyz"[std::clamp<Index>(op.integer("axis"), 0, 2)];
    name = op.name == "tt.get_program_id" ? cat("program.", axis) : cat("i32(arguments.grid.", axis, ')');
  } else if (op.name == kPartBit) {
    name = declare("i32", cat("program.part >> ", op.integer("bit"), " & 1"));
  } else if (op.name == "tt.unsplat") {
    name = uniform(op.operand(0));
  } else {
    op.refuse("is not supported on Ascend");
  }
}

// Gives a value a variable or a tile of its own, to be written.
void Emitter::reserve(const Value* value, int last_use) {
  const Type& type = value->type;
  if (!type.is_tensor()) {
    scalars_[value] = declare(held_type(type.element), "0", false);
  } else if (!tiles_.contains(value)) {
    const Layout layout(type);
    const Index offset = arena_.take(layout.bytes(), now_, std::max(last_use, fusion_.last_use(value)));
    const Tile& tile = tiles_[value] = std::make_shared<Buffer>(Buffer{out_.fresh("t"), layout.type(), offset, false});
    out_.line("constexpr ", tile->type, ' ', tile->name, '{', offset, "};");
  }
}

void Emitter::alias(const Value* value, const Value* same) {
  if (same->type.is_tensor()) {
    tiles_[value] = tiles_.at(same);
  } else {
    scalars_[value] = scalar(same);
  }
}

// All at once. A tile that is still to be read is written last, from a temporary.
void Emitter::assign(const Values& to, const Values& from) {
  std::vector<std::string> last_lines;
  std::vector<Tile> waiting;
  for (std::size_t place = 0; place < to.size(); ++place) {
    const Value* value = from.at(place);
    if (!value->type.is_tensor()) {
      last_lines.push_back(cat(scalar(to[place]), " = ", declare(held_type(value->type.element), scalar(value)), ';'));
      continue;
    }
    const Tile& home = tiles_.at(to[place]);
    if (!fusion_.is_fused(value) && tiles_.at(value) == home) continue;
    const bool is_read =
        std::any_of(from.begin() + static_cast<std::ptrdiff_t>(place), from.end(), [&](const Value* later) {
          const std::vector<const Value*> sources = fusion_.sources(later);
          return std::any_of(sources.begin(), sources.end(),
                             [&](const Value* source) { return tiles_.at(source) == home; });
        });
    if (!is_read) {
      fusion_.is_fused(value) ? compute(value, home) : copied(tiles_.at(value), home);
      continue;
    }
    Tile tile = tile_of(value);
    if (!tile->is_temporary) tile = copied(tile, temporary(value->type));
    last_lines.push_back(cat("copy(", home->name, ", ", tile->name, ");"));
    waiting.push_back(tile);
  }
  for (const std::string& line : last_lines) out_.line(line);
}

void Emitter::emit_if(const Op& op) {
  for (const Value* result : op.results) reserve(result, fusion_.end(op));
  for (std::size_t way = 0; way < op.regions.size() && !op.regions[way].empty(); ++way) {
    const auto scope = out_.scope(way == 0 ? cat("if (", scalar(op.operand(0)), ')') : "else");
    emit(op.body(way));
    assign(op.results, op.body(way).terminator().operands);
  }
}

void Emitter::emit_for(const Op& op) {
  const Block& body = op.body();
  const Value* counter = body.arguments.at(0);
  const Op& yield = body.terminator();
  for (std::size_t place = 0; place < op.results.size(); ++place) {
    const Value *carried = body.arguments.at(place + 1), *next = yield.operand(place);
    reserve(op.result(place), fusion_.end(op));
    alias(carried, op.result(place));
    // A product has handed its operands to the cube core before it writes, so an accumulator needs one tile.
    const bool is_made_here =
        next->comes_from("tt.dot") && std::count(body.ops.begin(), body.ops.end(), next->producer) > 0;
    if (is_made_here && !tiles_.contains(next) && fusion_.last_use(carried) <= fusion_.start(*next->producer))
      alias(next, carried);
  }
  assign(op.results, initial_values(op));

  const char* type = held_type(counter->type.element);
  const std::string& index = scalars_[counter] = out_.fresh("n");
  const std::string test = filled(op.has("unsignedCmp") ? "#0 < #1" : "$0 < $1", {index, scalar(op.operand(1))}, "");
  const auto loop = out_.scope("for (", type, ' ', index, " = ", scalar(op.operand(0)), "; ", test, "; ", index, " = ",
                               type, "(plus(", index, ", ", scalar(op.operand(2)), ")))");
  emit(body);
  assign(op.results, yield.operands);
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
  const Op& condition = op.body(0).terminator();
  emit(op.body(0));
  const std::string& goes_on = scalar(condition.operand(0));
  assign(op.results, Values(condition.operands.begin() + 1, condition.operands.end()));
  out_.line("if (!", goes_on, ") break;");
  emit(op.body(1));
  assign(before, op.body(1).terminator().operands);
}

}  // namespace tegula::triton::ascend
