// Tiles, and the loops that compute them.

#include <algorithm>
#include <list>
#include <set>

#include "triton/cpu/emitter.h"
#include "triton/ops.h"

namespace tegula::triton::cpu {
namespace {

// The one that vectors run along.
std::size_t last_long_axis(const Shape& shape) {
  const auto found = std::find_if(shape.rbegin(), shape.rend(), [](Index size) { return size > 1; });
  return found == shape.rend() ? shape.size() : shape.rend() - found - 1;
}

// The stride between lanes, unless they are side by side.
std::string lane_stride(const Tile& tile, const Position& position) {
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    if (position[axis].width > 1 && tile.strides.at(axis) != "1") return cat(", ", tile.strides[axis]);
  }
  return {};
}

int widest(const std::vector<Lanes>& all) {
  int width = 1;
  for (const Lanes& lanes : all) width = std::max(width, lanes.width);
  return width;
}

}  // namespace

std::string widened(const Lanes& lanes, int width) {
  return lanes.width == width ? lanes.text : cat("spread<", width, ">(", lanes.text, ')');
}

Tile dense_tile(Scalar type, std::string data, const Shape& shape) {
  Tile tile{type, std::move(data), std::vector<std::string>(shape.size())};
  Index stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) tile.strides[axis] = cat(stride);
  return tile;
}

std::string Tile::address(const Position& position) const {
  std::string text = data;
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    if (position[axis].text == "0") continue;
    text += cat(" + ", position[axis].text, strides.at(axis) == "1" ? "" : " * " + strides[axis]);
  }
  return text;
}

Tile Emitter::place_tile(Scalar type, const Shape& shape, int last_use) {
  const Index offset = arena_.take(count_of(shape) * bytes_of(type), now_, last_use);
  return dense_tile(type, cat("tile<", stored_type(type), ">(program, ", offset, ')'), shape);
}

Tile Emitter::new_tile(Scalar type, const Shape& shape, int last_use) {
  Tile tile = place_tile(type, shape, last_use);
  tile.data = declare(cat(stored_type(type), '*'), out_.fresh("t"), tile.data);
  return tile;
}

const Tile& Emitter::home(const Value* value) {
  if (!value->type.is_tensor()) throw CompileError("the TTIR has a scalar where a tensor belongs");
  reserve(value, 0);
  return tiles_.at(value);
}

// Compilers take vectors that are wider than the registers apart into lanes, so 64-bit types halve the width.
int Emitter::width_for(const Values& values, const Shape& shape) const {
  const std::size_t axis = last_long_axis(shape);
  if (!options_.optimises || axis == shape.size()) return 1;
  int width = options_.lanes;
  std::set<const Value*> seen;
  for (std::vector<const Value*> pending(values.begin(), values.end()); !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (bytes_of(value->type.element) == 8) width = options_.lanes / 2;
    const bool is_computed =
        fusion_.is_fused(value) || (value->producer != nullptr && fusion_.start(*value->producer) == now_);
    if (is_computed && seen.insert(value).second && !value->comes_from("tt.splat")) {
      pending.insert(pending.end(), value->producer->operands.begin(), value->producer->operands.end());
    }
  }
  return static_cast<int>(std::min<Index>(width, shape[axis]));
}

void Emitter::for_each(const Shape& shape, int width, FunctionRef<void(const Position&)> body) {
  std::list<Source::Scope> scopes;
  Position position;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const int step = axis == last_long_axis(shape) ? width : 1;
    const std::string index = shape[axis] > step ? out_.fresh("n") : "0";
    position.push_back({index, step});
    if (index == "0") continue;
    scopes.emplace_back(
        out_, cat("for (Index ", index, " = 0; ", index, " < ", shape[axis], "; ", index, " += ", step, ')'), "}");
  }
  if (scopes.empty()) scopes.emplace_back(out_, "", "}");
  body(position);
}

Lanes Emitter::evaluate(const Value* value, const Position& position, Memo& memo) {
  if (!value->type.is_tensor()) return scalars_.at(value);
  std::string key = cat(value->id);
  for (const Lanes& index : position) key += cat(' ', index.text, ':', index.width);
  if (const auto known = memo.find(key); known != memo.end()) return known->second;
  Lanes lanes = fusion_.is_fused(value) ? compute(value, position, memo) : read(tiles_.at(value), position);
  return memo[key] = std::move(lanes);
}

Lanes Emitter::compute(const Value* value, const Position& position, Memo& memo) {
  const Op& op = *value->producer;
  if (is_constant(op)) return {constant(op)};
  if (op.name == "tt.splat") return scalars_.at(op.operand(0));
  if (op.name == "tt.make_range") {
    const auto& [index, width] = position.at(0);
    const std::string first = cat("i32(", op.integer("start"), " + ", index, ')');
    return {width == 1 ? first : cat("count_from<", width, ">(", first, ')'), width};
  }
  if (op.name == "tt.split") {
    Position inner = position;
    inner.push_back({value == op.result(0) ? "0" : "1"});
    return evaluate(op.operand(0), inner, memo);
  }
  if (const auto map = axis_map(op)) {
    Position inner(op.operand(0)->type.shape.size(), {"0"});
    for (std::size_t axis = 0; axis < map->size(); ++axis) {
      if (const auto from = (*map)[axis]) inner.at(*from) = position.at(axis);
    }
    return evaluate(op.operand(0), inner, memo);
  }
  std::vector<Lanes> operands;
  operands.reserve(op.operands.size());
  for (const Value* operand : op.operands) operands.push_back(evaluate(operand, position, memo));
  return apply(op, operands);
}

Lanes Emitter::apply(const Op& op, const std::vector<Lanes>& operands) {
  const int width = widest(operands);
  std::vector<std::string> texts;
  texts.reserve(operands.size());
  for (const Lanes& operand : operands) texts.push_back(widened(operand, width));
  return {declare(lanes_type(op.result()->type.element, width), out_.fresh("v"), elementwise(op, texts)), width};
}

Lanes Emitter::read(const Tile& tile, const Position& position) {
  const int width = widest(position);
  const std::string value = cat("get<", width, ">(", tile.address(position), lane_stride(tile, position), ')');
  return {declare(lanes_type(tile.type, width), out_.fresh("v"),
                  tile.type == Scalar::i1 ? cat("truth(convert<i32>(", value, ") != 0)") : value),
          width};
}

void Emitter::write(const Tile& tile, const Position& position, const Lanes& lanes) {
  const std::string value = widened(lanes, widest(position));
  out_.line("put(", tile.address(position), lane_stride(tile, position), ", ",
            tile.type == Scalar::i1 ? cat("convert<i8>(", value, " & 1)") : value, ");");
}

void Emitter::fill(const Tile& tile, Value* value, bool is_its_home, const Ahead& ahead) {
  const Type& type = value->type;
  // Half a line at a time streams from memory a tenth faster than a whole one.
  const Index widest_bytes = ahead.only_waits ? kCacheLine / 2 : kCacheLine;
  const Index width = std::min<Index>(width_for({value}, type.shape), widest_bytes / bytes_of(tile.type));
  for_each(type.shape, static_cast<int>(width), [&](const Position& position) {
    prefetch(ahead, position);
    Memo memo;
    Lanes lanes = is_its_home ? compute(value, position, memo) : evaluate(value, position, memo);
    if (is_float(type.element)) lanes.text = convert_float(lanes.text, type.element, tile.type);
    write(tile, position, lanes);
  });
}

std::string Emitter::dense(Value* value) {
  const Type& type = value->type;
  if (type.is_tensor() && !fusion_.is_fused(value) && tiles_.at(value).lease.empty()) return tiles_.at(value).data;
  const Tile copy = new_tile(type.element, type.shape);
  fill(copy, value);
  return copy.data;
}

}  // namespace tegula::triton::cpu
