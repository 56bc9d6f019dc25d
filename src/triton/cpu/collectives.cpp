// The ops in which lanes meet.

#include <algorithm>

#include "triton/cpu/emitter.h"
#include "triton/ops.h"

namespace tegula::triton::cpu {
namespace {

// Independent sums, which hide the latency of a long reduction.
constexpr Index kChains = 4;

bool is_straight(const Op& op) {
  const std::vector<Op*>& ops = op.body().ops;
  return op.regions.front().size() == 1 && std::all_of(ops.begin(), ops.end() - 1, [](const Op* each) {
           return is_elementwise(*each) || each->name == "arith.constant";
         });
}

bool has_later_long_axis(const Shape& shape, std::size_t axis) {
  return std::any_of(shape.begin() + axis + 1, shape.end(), [](Index size) { return size > 1; });
}

std::vector<std::string> numbered(std::string_view prefix, std::size_t count, std::string_view suffix = "") {
  std::vector<std::string> names;
  names.reserve(count);
  for (std::size_t index = 0; index < count; ++index) names.push_back(cat(prefix, index, suffix));
  return names;
}

}  // namespace

// The op's region as the lambda `body`, which takes references to its results and then its arguments.
void Emitter::define_body(const Op& op, int width) {
  const Values& arguments = op.body().arguments;
  std::vector<std::string> parameters;
  const std::size_t count =
      op.name == "tt.map_elementwise" ? op.results.size() * op.integer("pack") : op.results.size();
  parameters.reserve(op.results.size() + arguments.size());
  for (std::size_t place = 0; place < count; ++place) {
    parameters.push_back(
        cat(lanes_type(op.result(place * op.results.size() / count)->type.element, width), "& result", place));
  }
  for (const Value* argument : arguments) {
    const Lanes& lanes = scalars_[argument] = {out_.fresh("v"), width};
    parameters.push_back(cat(lanes_type(argument->type.element, width), ' ', lanes.text));
  }
  const int now = now_;
  const Source::Scope scope(out_, cat("const auto body = [&](", joined(parameters), ") __attribute__((always_inline))"),
                            "};");
  emit(op.regions.front(), [&](const Op& exit) {
    for (std::size_t place = 0; place < count; ++place)
      out_.line("result", place, " = ", widened(scalars_.at(exit.operand(place)), width), ';');
  });
  now_ = now;
}

int Emitter::width_of_body(const Op& op) const {
  if (!is_straight(op)) return 1;
  Values values = op.operands;
  for (const Op* each : op.body().ops) values.insert(values.end(), each->results.begin(), each->results.end());
  return width_for(values, op.operand(0)->type.shape);
}

void Emitter::emit_reduce(const Op& op) {
  const Shape& shape = op.operand(0)->type.shape;
  const auto axis = static_cast<std::size_t>(op.integer("axis"));
  const Index length = shape.at(axis);
  const std::size_t count = op.operands.size();
  const int width = width_of_body(op);
  const bool is_along_lanes = length > 1 && !has_later_long_axis(shape, axis);
  const Index step = is_along_lanes ? width : 1;
  const Index chains = step > 1 && length / step >= 4 * kChains ? kChains : 1;
  for (const Value* result : op.results) reserve(result, 0);

  const auto scope = out_.scope();
  define_body(op, width);
  Shape outer = shape;
  outer[axis] = 1;
  const Ahead ahead = look_ahead(op);
  for_each(outer, is_along_lanes ? 1 : width, [&](const Position& start) {
    const auto totals = [&](const auto& chain) { return numbered("total", count, cat('[', chain, ']')); };
    const auto add = [&](const auto& chain, const std::vector<std::string>& terms) {
      return cat("body(", joined(totals(chain)), ", ", joined(totals(chain)), ", ", joined(terms), ");");
    };
    for (std::size_t place = 0; place < count; ++place) {
      out_.line(lanes_type(op.operand(place)->type.element, width), " total", place, '[', chains, "] = {};");
    }
    {
      const auto loop = out_.scope("for (Index at = 0; at < ", length, "; at += ", step * chains, ')');
      const auto each_chain = out_.scope("TEGULA_UNROLL for (Index chain = 0; chain < ", chains, "; ++chain)");
      Position position = start;
      position[axis] = {cat("(at + chain * ", step, ')'), static_cast<int>(step)};
      prefetch(ahead, position);
      Memo memo;
      std::vector<std::string> terms, starts = totals("chain");
      for (std::size_t place = 0; place < count; ++place) {
        terms.push_back(widened(evaluate(op.operand(place), position, memo), width));
        starts[place] += " = " + terms.back();
      }
      out_.line("if (at == 0) ", joined(starts), "; else ", add("chain", terms));
    }
    for (Index chain = 1; chain < chains; ++chain) out_.line(add(0, totals(chain)));
    for (Index distance = step / 2; distance > 0; distance /= 2) {
      std::vector<std::string> others = totals(0);
      for (std::string& other : others) other = cat("swap_lanes<", distance, ">(", other, ')');
      out_.line(add(0, others));
    }

    Position position = start;
    position.erase(position.begin() + static_cast<std::ptrdiff_t>(axis));
    for (std::size_t place = 0; place < count; ++place) {
      const std::string total = totals(0)[place];
      const Lanes lanes = is_along_lanes ? Lanes{cat("lane(", total, ", 0)")} : Lanes{total, width};
      position.empty() ? out_.line(scalar(op.result(place)), " = ", lanes.text, ';')
                       : write(tiles_.at(op.result(place)), position, lanes);
    }
  });
}

void Emitter::emit_scan(const Op& op) {
  const Shape& shape = op.operand(0)->type.shape;
  const auto axis = static_cast<std::size_t>(op.integer("axis"));
  const Index length = shape.at(axis);
  const int width = has_later_long_axis(shape, axis) ? width_of_body(op) : 1;
  const std::vector<std::string> totals = numbered("total", op.operands.size());
  for (const Value* result : op.results) home(result);

  const auto scope = out_.scope();
  define_body(op, width);
  Shape outer = shape;
  outer[axis] = 1;
  for_each(outer, width, [&](Position position) {
    for (std::size_t place = 0; place < totals.size(); ++place)
      out_.line(lanes_type(op.operand(place)->type.element, width), ' ', totals[place], "{};");
    const auto loop = out_.scope("for (Index at = 0; at < ", length, "; ++at)");
    position[axis] = {op.has("reverse") ? cat('(', length - 1, " - at)") : "at"};
    Memo memo;
    std::vector<std::string> terms, starts = totals;
    for (std::size_t place = 0; place < totals.size(); ++place) {
      terms.push_back(widened(evaluate(op.operand(place), position, memo), width));
      starts[place] += " = " + terms.back();
    }
    out_.line("if (at == 0) ", joined(starts), "; else body(", joined(totals), ", ", joined(totals), ", ",
              joined(terms), ");");
    for (std::size_t place = 0; place < totals.size(); ++place)
      write(tiles_.at(op.result(place)), position, {totals[place], width});
  });
}

// The region takes `pack` neighbours of each operand, and gives as many of each result.
void Emitter::emit_map(const Op& op) {
  const Index pack = op.integer("pack"), count = count_of(op.result()->type.shape);
  if (pack < 1 || count % pack != 0) op.refuse("has a pack that does not divide its tensors");
  for (const Value* result : op.results) home(result);
  const auto scope = out_.scope();
  std::vector<Tile> operands;
  operands.reserve(op.operands.size());
  for (Value* operand : op.operands) operands.push_back(dense_tile(operand->type.element, dense(operand), {count}));
  define_body(op, 1);

  const auto loop = out_.scope("for (Index at = 0; at < ", count, "; at += ", pack, ')');
  const auto neighbour = [](Index which) { return Position{{cat("(at + ", which, ')')}}; };
  std::vector<std::string> names;
  for (const Value* result : op.results) {
    for (Index which = 0; which < pack; ++which)
      names.push_back(declare(lanes_type(result->type.element, 1), out_.fresh("v"), "0", false));
  }
  for (const Tile& operand : operands) {
    for (Index which = 0; which < pack; ++which) names.push_back(read(operand, neighbour(which)).text);
  }
  out_.line("body(", joined(names), ");");
  for (std::size_t place = 0; place < op.results.size() * pack; ++place) {
    const Tile& tile = tiles_.at(op.result(place / pack));
    write(dense_tile(tile.type, tile.data, {count}), neighbour(static_cast<Index>(place % pack)), {names[place]});
  }
}

// tt.join interleaves its operands along a new last axis, and tt.cat puts one after the other.
void Emitter::emit_join(const Op& op) {
  const Tile whole = home(op.result());
  for (std::size_t part = 0; part < 2; ++part) {
    const Index offset = op.name == "tt.join" ? 1 : count_of(op.operand(0)->type.shape);
    fill({whole.type, cat('(', whole.data, " + ", part * offset, ')'), whole.strides}, op.operand(part));
  }
}

// An index beyond the axis wraps, since it must read nothing else.
void Emitter::emit_gather(const Op& op) {
  const Tile result = home(op.result());
  const auto axis = static_cast<std::size_t>(op.integer("axis"));
  for_each(op.result()->type.shape, 1, [&](const Position& position) {
    Memo memo;
    Position source = position;
    source.at(axis) = {cat("(as_unsigned(", evaluate(op.operand(1), position, memo).text, ") & ",
                           op.operand(0)->type.shape.at(axis) - 1, ')')};
    write(result, position, evaluate(op.operand(0), source, memo));
  });
}

void Emitter::emit_histogram(const Op& op) {
  const Tile counts = home(op.result());
  const Index bins = count_of(op.result()->type.shape);
  out_.line("__builtin_memset(", counts.data, ", 0, ", bins * bytes_of(counts.type), ");");
  for_each(op.operand(0)->type.shape, 1, [&](const Position& position) {
    Memo memo;
    const std::string bin = evaluate(op.operand(0), position, memo).text;
    const std::string is_on = op.operands.size() > 1 ? evaluate(op.operand(1), position, memo).text : "true";
    out_.line("if (", is_on, " && ", bin, " >= 0 && ", bin, " < ", bins, ") ++", counts.data, '[', bin, "];");
  });
}

void Emitter::emit_print(const Op& op) {
  if (op.operands.empty()) {
    out_.line("program.host.print(program, ", add_site(op, op.text("prefix")),
              ", Scalar::i8, false, false, nullptr, 0, nullptr);");
  }
  for (std::size_t place = 0; place < op.operands.size(); ++place) {
    const auto scope = out_.scope();
    const Type& type = op.operands[place]->type;
    const std::string values = dense(op.operands[place]);
    const int site = add_site(op, op.text("prefix") + (op.operands.size() > 1 ? cat("(operand ", place, ") ") : ""));
    out_.line("const Index shape[] = {", type.is_tensor() ? joined(type.shape) : "1", "};");
    out_.line("program.host.print(program, ", site, ", ", type_literal(type.element), ", ",
              op.integers("isSigned").at(place) != 0 ? "true, " : "false, ", op.has("hex") ? "true, " : "false, ",
              values, ", ", type.shape.size(), ", shape);");
  }
}

void Emitter::emit_assert(const Op& op) {
  const int site = add_site(op, op.text("message"));
  for_each(op.operand(0)->type.shape, 1, [&](const Position& position) {
    Memo memo;
    const std::string holds = evaluate(op.operand(0), position, memo).text;
    out_.line("if (!", holds, ") program.host.fail(program, ", site, ");");
  });
}

}  // namespace tegula::triton::cpu
