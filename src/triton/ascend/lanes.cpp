// The scalar pipe's loops over single lanes: slow, and right for any op.

#include <list>
#include <utility>

#include "triton/ascend/emitter.h"
#include "triton/ascend/expressions.h"
#include "triton/ops.h"

namespace tegula::triton::ascend {
namespace {

std::string row_major(const Shape& shape, const std::vector<std::string>& position, std::size_t end) {
  std::string index = "0";
  for (std::size_t axis = 0; axis < end; ++axis) {
    if (shape[axis] > 1)
      index = index == "0" ? position.at(axis) : cat('(', index, " * ", shape[axis], " + ", position.at(axis), ')');
  }
  return index;
}

std::string row_and_col(const Type& type, const std::vector<std::string>& position) {
  const Layout layout(type);
  return layout.axes.empty()
             ? "0, 0"
             : cat(row_major(type.shape, position, layout.axes.back()), ", ", position.at(layout.axes.back()));
}

}  // namespace

// Views and indices are computed lane by lane. What the vector pipe can do for floats, it does beforehand.
void Emitter::gather_tiles(const Value* value, Lanes& lanes, bool is_root) {
  if (value == nullptr || !value->type.is_tensor() || !lanes.tiles.try_emplace(value).second) return;
  const bool is_by_lanes =
      is_root ||
      (fusion_.is_fused(value) && (is_view(*value->producer) || fusion_.is_index(value) || !has_instructions(value)));
  if (!is_by_lanes) {
    lanes.tiles[value] = tile_of(value);
    return;
  }
  for (const Value* operand : value->producer->operands) gather_tiles(operand, lanes, false);
}

void Emitter::for_each_lane(const Shape& shape, FunctionRef<void(const Position&)> body) {
  const auto scope = out_.scope();
  out_.line("const ScalarWork work;");
  std::list<Source::Scope> loops;
  Position position;
  for (const Index size : shape) {
    const std::string& index = position.emplace_back(size > 1 ? out_.fresh("n") : "0");
    if (size > 1)
      loops.emplace_back(out_, cat("for (Index ", index, " = 0; ", index, " < ", size, "; ++", index, ')'), "}");
  }
  body(position);
}

std::string Emitter::lane(const Value* value, const Position& position, Lanes& lanes) {
  if (!value->type.is_tensor()) return scalar(value);
  const std::string key = cat(value->id, ' ', joined(position));
  if (const auto found = lanes.known.find(key); found != lanes.known.end()) return found->second;
  const Tile& tile = lanes.tiles.at(value);
  const char* type = held_type(value->type.element);
  std::string name = tile ? declare(type, cat(type, '(', tile->name, ".get(", row_and_col(value->type, position), "))"))
                          : compute_lane(value, position, lanes);
  return lanes.known[key] = std::move(name);
}

std::string Emitter::compute_lane(const Value* value, const Position& position, Lanes& lanes) {
  const Op& op = *value->producer;
  if (is_constant(op)) return constant(op);
  if (op.name == "tt.splat") return scalar(op.operand(0));
  if (op.name == "tt.make_range") return cat("i32(", op.integer("start"), " + ", position.at(0), ')');
  const Shape& from = op.operand(0)->type.shape;
  Position inner(from.size(), "0");
  if (const auto map = axis_map(op)) {
    for (std::size_t axis = 0; axis < map->size(); ++axis) {
      if (const auto source = (*map)[axis]) inner.at(*source) = position.at(axis);
    }
    return lane(op.operand(0), inner, lanes);
  }
  if (op.name == "tt.reshape") {
    const std::string index = declare("Index", row_major(value->type.shape, position, position.size()));
    Index step = 1;
    for (std::size_t axis = from.size(); axis-- > 0; step *= from[axis])
      inner[axis] = cat('(', index, " / ", step, " % ", from[axis], ')');
    return lane(op.operand(0), inner, lanes);
  }
  std::vector<std::string> operands;
  operands.reserve(op.operands.size());
  for (const Value* operand : op.operands) operands.push_back(lane(operand, position, lanes));
  return apply(op, operands);
}

// The scalar pipe has no functions, so it borrows a tile of one element.
std::string Emitter::apply(const Op& op, const std::vector<std::string>& operands) {
  const Type type = op.result()->type.scalar();
  if (!function_of(op)) return declare(held_type(type.element), elementwise(op, operands));
  std::string name = declare("f32", "0", false);
  const Tile one = temporary(type);
  out_.line("fill(", one->name, ", ", operands.at(0), ");");
  call_function(op, type, one, one);
  for_each_lane({}, [&](const Position& /*position*/) {
    out_.line(name, " = ", rounded(one->name + ".get(0, 0)", type.element), ';');
  });
  return name;
}

void Emitter::set_lane(const Tile& tile, const Type& type, const Position& position, const std::string& value) {
  out_.line(tile->name, ".set(", row_and_col(type, position), ", ", value, ");");
}

Emitter::Tile Emitter::compute_by_lanes(const Value* value, const Tile& into) {
  Lanes lanes;
  gather_tiles(value, lanes, true);
  Tile to = target(value->type, into, {});
  for_each_lane(value->type.shape, [&](const Position& position) {
    set_lane(to, value->type, position, compute_lane(value, position, lanes));
  });
  return to;
}

void Emitter::emit_reduce_or_scan(const Op& op) {
  for (const Value* result : op.results) reserve(result, fusion_.end(op));
  if (reduce_on_vectors(op)) return;

  const Block& body = op.body();
  const std::size_t count = op.operands.size();
  const auto axis = static_cast<std::size_t>(op.integer("axis"));
  Shape outer = op.operand(0)->type.shape;
  const Index length = std::exchange(outer.at(axis), 1);
  if (op.regions.front().size() > 1) op.refuse("is not supported on Ascend with a function that returns early");
  Lanes lanes;
  for (const Value* operand : op.operands) gather_tiles(operand, lanes, false);

  for_each_lane(outer, [&](Position position) {
    const Values totals(body.arguments.begin(),
                        body.arguments.begin() + static_cast<std::ptrdiff_t>(std::min(count, body.arguments.size())));
    for (const Value* total : totals) reserve(total);
    const auto write_results = [&](const Position& place) {
      for (std::size_t each = 0; each < count; ++each) {
        const Value* result = op.result(each);
        result->type.is_tensor() ? set_lane(tiles_.at(result), result->type, place, scalar(totals.at(each)))
                                 : out_.line(scalar(result), " = ", scalar(totals.at(each)), ';');
      }
    };
    {
      const auto loop = out_.scope("for (Index at = 0; at < ", length, "; ++at)");
      position[axis] = op.has("reverse") ? cat('(', length - 1, " - at)") : "at";
      const Values terms(body.arguments.begin() + static_cast<std::ptrdiff_t>(totals.size()), body.arguments.end());
      for (std::size_t each = 0; each < count; ++each)
        scalars_[terms.at(each)] = lane(op.operand(each), position, lanes);
      {
        const auto first = out_.scope("if (at == 0)");
        assign(totals, terms);
      }
      {
        const auto later = out_.scope("else");
        // A kept operand's life ends where this op starts. So time stands still, or a temporary could take its place.
        const bool was_in_reduction = std::exchange(is_in_reduction_, true);
        emit(body);
        is_in_reduction_ = was_in_reduction;
        assign(totals, body.terminator().operands);
      }
      if (op.name == "tt.scan") write_results(position);
    }
    position.erase(position.begin() + static_cast<std::ptrdiff_t>(axis));
    if (op.name == "tt.reduce") write_results(position);
  });
}

}  // namespace tegula::triton::ascend
