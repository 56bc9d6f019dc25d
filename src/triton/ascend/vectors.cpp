// The vector pipe's work on tiles.

#include <algorithm>
#include <array>
#include <set>

#include "triton/ascend/emitter.h"
#include "triton/ascend/expressions.h"
#include "triton/ops.h"

namespace tegula::triton::ascend {
namespace {

// A tensor of indices is computed again for each use, which costs a loop over lanes nothing but can multiply this.
constexpr int kMostRecomputedOps = 64;

const std::map<std::string_view, const char*> kOnFloats = {{"addf", "add"}, {"subf", "sub"},     {"mulf", "mul"},
                                                           {"divf", "div"}, {"maxf", "maximum"}, {"minf", "minimum"}};
const std::map<std::string_view, const char*> kOnIntegers = {
    {"addi", "add"}, {"subi", "sub"}, {"muli", "mul"}, {"maxsi", "maximum"}, {"minsi", "minimum"}};
const std::map<std::string_view, const char*> kOnTruths = {{"andi", "minimum"}, {"ori", "maximum"}};

// MLIR's numbers for the predicates that the vector pipe has. The unsigned ones follow the signed.
enum IntegerPredicate : std::uint8_t { kEqual, kUnequal, kLess, kAtMost, kGreater, kAtLeast };
constexpr Index kFirstOrdered = 1, kLastOrdered = 5, kUnorderedOrUnequal = 13;

const char* binary_instruction(const Op& op) {
  const Scalar type = op.result()->type.element;
  const auto& table = is_float(type) ? kOnFloats : type == Scalar::i1 ? kOnTruths : kOnIntegers;
  const auto found = table.find(short_name(op));
  return found != table.end() && (is_float(type) || type == Scalar::i1 || type == Scalar::i32) ? found->second
                                                                                               : nullptr;
}

bool is_one_number(const Value* value) { return is_splat(value) || value->comes_from("ub.poison"); }

bool is_wide(const Value* value) { return bytes_of(value->type.element) == 8; }

bool is_vector_op(const Op& op) {
  static const std::set<std::string_view> kOthers = {"negf",   "absf", "extf",   "truncf",
                                                     "clampf", "fma",  "select", "sitofp"};
  const std::string name = short_name(op);
  const Scalar from = op.operand(0)->type.element, to = op.result()->type.element;
  if (is_wide(op.result()) || std::any_of(op.operands.begin(), op.operands.end(), is_wide)) return false;
  if (name == "cmpi") return from != Scalar::i1 && op.integer("predicate") <= kAtLeast;
  if (name == "cmpf") {
    const Index predicate = op.integer("predicate");
    return (predicate >= kFirstOrdered && predicate <= kLastOrdered) || predicate == kUnorderedOrUnequal;
  }
  if (from == Scalar::i1 && name != "select" && to != Scalar::i1) return name == "extui" || name == "uitofp";
  if (name == "fptosi") return to == Scalar::i32;
  return name == "extsi" || kOthers.contains(name) || binary_instruction(op) != nullptr || function_of(op);
}

// Whether it is rounded after it is computed in fp32.
bool needs_rounding(const Op& op) {
  static const std::set<std::string_view> kExact = {"negf", "absf", "maxf", "minf", "clampf", "select", "uitofp"};
  return is_narrow_float(op.result()->type.element) && !kExact.contains(short_name(op));
}

bool is_small_tree(const Value* value, const Fusion& fusion, int& budget) {
  if (!fusion.is_fused(value)) return true;
  if (--budget < 0) return false;
  const auto& operands = value->producer->operands;
  return std::all_of(operands.begin(), operands.end(),
                     [&](const Value* each) { return is_small_tree(each, fusion, budget); });
}

}  // namespace

Emitter::View Emitter::view_of(const Value* value) const {
  using Kind = View::Kind;
  const Layout layout(value->type);
  AxisMap axes(layout.axes.begin(), layout.axes.end());
  const Value* source = value;
  for (; source->producer != nullptr && (source == value || fusion_.is_fused(source));
       source = source->producer->operand(0)) {
    const auto map = axis_map(*source->producer);
    if (!map) break;
    for (auto& axis : axes) axis = axis ? map->at(*axis) : std::nullopt;
  }
  const bool is_uniform = is_one_number(source);
  if (is_uniform || (source != value && count_of(source->type.shape) == 1 && !axes.empty()))
    return {Kind::uniform, source};
  const bool has_all = std::all_of(axes.begin(), axes.end(), [](const auto& axis) { return axis.has_value(); });
  if (has_all && std::is_sorted(axes.begin(), axes.end())) return {Kind::same, source};
  if (axes.size() != 2) return {Kind::other, source};
  return {has_all ? Kind::transposed : axes[0] ? Kind::each_row : Kind::each_col, source};
}

// The one value of a tensor that has no other.
std::string Emitter::uniform(const Value* source) {
  Lanes lanes;
  const Position first(source->type.shape.size(), "0");
  if (is_one_number(source)) {
    return compute_lane(source, first, lanes);
  }
  gather_tiles(source, lanes, false);
  std::string name = declare(held_type(source->type.element), "0", false);
  for_each_lane({}, [&](const Position& /*position*/) { out_.line(name, " = ", lane(source, first, lanes), ';'); });
  return name;
}

bool Emitter::has_instructions(const Value* value) const {
  const Op& op = *value->producer;
  if (is_wide(value)) return false;
  if (is_elementwise(op)) {
    int budget = kMostRecomputedOps;
    return is_vector_op(op) && (!fusion_.is_index(value) || is_small_tree(value, fusion_, budget));
  }
  if (!is_view(op)) return false;
  const View::Kind kind = view_of(value).kind;
  const Layout layout(value->type);
  return kind == View::Kind::transposed ? std::min(layout.rows, layout.cols) >= kShortestTranspose
                                        : kind != View::Kind::other;
}

Emitter::Tile Emitter::tile_of(const Value* value) {
  if (!value->type.is_tensor()) throw CompileError("the TTIR has a scalar where a tensor belongs");
  return fusion_.is_fused(value) ? compute(value, nullptr) : tiles_.at(value);
}

Emitter::Tile Emitter::compute(const Value* value, const Tile& into) {
  const Op& op = *value->producer;
  if (!has_instructions(value)) return compute_by_lanes(value, into);
  if (is_view(op)) return compute_view(value, into);
  if (op.name.starts_with("arith.cmp")) return compute_comparison(op, into);
  const char* instruction = binary_instruction(op);
  const bool rounds = needs_rounding(op);
  Tile exact = instruction != nullptr ? compute_binary(op, instruction, into) : compute_other(op, into);
  if (!rounds) return exact;
  Tile result = target(value->type, into, {&exact});
  const Tile halves = spare(value->type);
  out_.line("round_to<", stored_type(value->type.element), ">(", result->name, ", ", exact->name, ", ", halves->name,
            ");");
  return result;
}

Emitter::Tile Emitter::compute_view(const Value* value, const Tile& into) {
  using Kind = View::Kind;
  const auto [kind, source] = view_of(value);
  if (kind == Kind::same && source != value) return copied(tile_of(source), into);
  const std::string number = kind == Kind::uniform ? uniform(source) : "";
  const Tile from = kind == Kind::uniform || source == value ? nullptr : tile_of(source);
  Tile to = target(value->type, into, {});
  if (kind == Kind::uniform) {
    out_.line("fill(", to->name, ", ", number, ");");
  } else if (source == value) {
    out_.line("count_from(", to->name, ", ", value->producer->integer("start"), ");");
  } else if (kind == Kind::transposed) {
    const Tile scratch = spare(value->type);
    out_.line("transpose(", to->name, ", ", from->name, ", ", scratch->name, ");");
  } else {
    out_.line("broadcast(", to->name, kind == Kind::each_row ? ", EachRow{" : ", EachCol{", from->name, ".address});");
  }
  return to;
}

// The second operand need not be a whole tile.
Emitter::Tile Emitter::compute_binary(const Op& op, const char* instruction, const Tile& into) {
  using Kind = View::Kind;
  const auto kind_of = [&](const Value* value) {
    const Kind kind = fusion_.is_fused(value) ? view_of(value).kind : Kind::same;
    const bool is_line = kind == Kind::each_row || kind == Kind::each_col;
    const bool is_number = kind == Kind::uniform && std::string_view(instruction) != "div";
    return is_number || (is_line && is_float(value->type.element)) ? kind : Kind::same;
  };
  const Value *a = op.operand(0), *b = op.operand(1);
  const bool subtracts = std::string_view(instruction) == "sub";
  if (kind_of(b) == Kind::same && kind_of(a) != Kind::same && !subtracts && std::string_view(instruction) != "div")
    std::swap(a, b);

  const Kind kind = kind_of(b);
  const Tile first = tile_of(a);
  const Tile second = kind == Kind::uniform || a == b ? nullptr : tile_of(kind == Kind::same ? b : view_of(b).source);
  std::string operand = second ? second->name : first->name;
  if (kind == Kind::uniform) {
    operand = uniform(view_of(b).source);
    if (subtracts)
      instruction = "add",
      operand = is_float(b->type.element) ? cat('-', operand) : cat("i32(minus(0, ", operand, "))");
  } else if (kind != Kind::same && second) {
    operand = cat(kind == Kind::each_row ? "EachRow{" : "EachCol{", operand, ".address}");
  }
  Tile to = target(op.result()->type, into, {&first, &second});
  out_.line(instruction, '(', to->name, ", ", first->name, ", ", operand, ");");
  return to;
}

// A2/A3 compares integers only for equality. So a >= b is asked as max(a, b) == a.
Emitter::Tile Emitter::compute_comparison(const Op& op, const Tile& into) {
  constexpr std::array kModes = {"", "EQ", "GT", "GE", "LT", "LE"};
  const Index predicate = op.integer("predicate");
  const bool of_floats = op.name == "arith.cmpf";
  const bool is_negated = of_floats ? predicate == kUnorderedOrUnequal
                                    : predicate == kUnequal || predicate == kLess || predicate == kGreater;
  const Tile a = tile_of(op.operand(0));
  Tile b = tile_of(op.operand(1));
  if (!of_floats && predicate >= kLess) {
    const Tile extreme = target(op.operand(0)->type, nullptr, {&b});
    out_.line(predicate == kLess || predicate == kAtLeast ? "maximum(" : "minimum(", extreme->name, ", ", a->name, ", ",
              b->name, ");");
    b = extreme;
  }
  Tile to = target(op.result()->type, into, {&a, &b});
  const Tile bits = mask_room(op.result()->type);
  out_.line("compare(", to->name, ", ", a->name,
            ", pto::CmpMode::", of_floats && !is_negated ? kModes.at(predicate) : "EQ", ", ", b->name, ", ", bits->name,
            ");");
  if (is_negated) out_.line("negate_truth(", to->name, ", ", to->name, ");");
  return to;
}

void Emitter::call_function(const Op& op, const Type& type, const Tile& to, const Tile& x) {
  const Function function = function_of(op).value_or(Function{short_name(op) == "negf" ? "negate" : "abs", 0});
  std::vector<Tile> spares(function.spares);
  std::vector<std::string> names{to->name, x->name};
  for (Tile& each : spares) names.push_back((each = temporary(type))->name);
  out_.line(function.name, '(', joined(names), ");");
}

Emitter::Tile Emitter::compute_other(const Op& op, const Tile& into) {
  const std::string name = short_name(op);
  const Type& type = op.result()->type;
  if (name == "select") {
    const Value* given = op.operand(0);
    const Tile condition =
        given->type.is_tensor() ? tile_of(given) : temporary({.element = Scalar::i1, .shape = type.shape});
    if (!given->type.is_tensor()) out_.line("fill(", condition->name, ", ", scalar(given), ");");
    const Tile a = tile_of(op.operand(1)), b = tile_of(op.operand(2));
    Tile to = target(type, into, {&a, &b, &condition});
    const Tile bits = mask_room(type);
    out_.line("select(", to->name, ", ", condition->name, ", ", a->name, ", ", b->name, ", ", bits->name, ");");
    return to;
  }

  Tile x = tile_of(op.operand(0));
  const bool is_cast = name.starts_with("ext") || name.ends_with("tofp") || name == "truncf" || name == "fptosi";
  if (is_cast && x->type == Layout(type).type()) return needs_rounding(op) ? x : copied(x, into);
  const bool is_read_again = op.optional_operand(2) == op.operand(0);
  Tile to = is_read_again ? target(type, into, {}) : target(type, into, {&x});
  if (is_cast) {
    out_.line("convert(", to->name, ", ", x->name, ");");
  } else if (name == "clampf" || name == "fma") {
    // A repeated operand is computed once, or each op of a chain would double the code.
    Tile operand;
    for (std::size_t step = 1; step <= 2; ++step) {
      const Value* value = op.operand(step);
      const bool is_number = fusion_.is_fused(value) && view_of(value).kind == View::Kind::uniform;
      if (value != op.operand(1)) operand = nullptr;
      if (!is_number && !operand) operand = value == op.operand(0) ? x : tile_of(value);
      const std::string text = is_number ? uniform(view_of(value).source) : operand->name;
      const char* instruction = name == "fma" ? (step == 1 ? "mul(" : "add(") : (step == 1 ? "maximum(" : "minimum(");
      out_.line(instruction, to->name, ", ", (step == 1 ? x : to)->name, ", ", text, ");");
    }
  } else {
    call_function(op, type, to, x);
  }
  return to;
}

bool Emitter::reduce_on_vectors(const Op& op) {
  static const std::map<std::string_view, const char*> kNames = {
      {"addf", "sums"}, {"maxf", "maxima"}, {"minf", "minima"}};
  const Block& body = op.body();
  const Op& step = *body.ops.front();
  const auto found = kNames.find(short_name(step));
  const Type& type = op.operand(0)->type;
  const Layout layout(type);
  const auto axis = static_cast<std::size_t>(op.integer("axis"));
  const bool is_plain =
      body.ops.size() == 2 && op.operands.size() == 1 && found != kNames.end() &&
      body.terminator().operand(0) == step.result() &&
      std::is_permutation(step.operands.begin(), step.operands.end(), body.arguments.begin(), body.arguments.end());
  if (op.name != "tt.reduce" || !is_plain || layout.axes.size() > 2 || type.shape.at(axis) == 1) return false;

  const Value* result = op.result();
  const Tile x = tile_of(op.operand(0));
  const Tile to = result->type.is_tensor() ? tiles_.at(result) : temporary(result->type);
  if (axis == layout.axes.back()) {
    const Tile scratch = spare(type);
    out_.line(found->second, "_of_rows(", to->name, ", ", x->name, ", ", scratch->name, ");");
  } else {
    out_.line(found->second, "_of_cols(", to->name, ", ", x->name, ");");
  }
  if (!result->type.is_tensor()) {
    for_each_lane({}, [&](const Position& /*position*/) { out_.line(scalar(result), " = ", to->name, ".get(0, 0);"); });
  }
  return true;
}

}  // namespace tegula::triton::ascend
