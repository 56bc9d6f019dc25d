// Loads and stores, and the products, whose operands pass through global memory too.

#include <algorithm>

#include "triton/ascend/emitter.h"
#include "triton/ascend/expressions.h"
#include "triton/ops.h"

namespace tegula::triton::ascend {
namespace {

// Of npu/triton/products.h.
constexpr Index kRequestBytes = 512;

}  // namespace

// Declares `window`, if the tile's rows can be transfers. It returns the condition under which they are.
std::optional<std::string> Emitter::declare_window(const Op& op, const Value* mask, bool is_transposed) {
  const Type& type = op.operand(0)->type;
  const Affine* form = addresses_.affine(op.operand(0));
  const Box* box = mask != nullptr ? addresses_.box(mask) : nullptr;
  std::vector<std::size_t> axes = Layout(type).axes;
  const bool has_conversion = is_float(type.pointee) || type.pointee == Scalar::i32;
  if (!has_conversion || form == nullptr || (mask != nullptr && box == nullptr) || axes.empty() || axes.size() > 2)
    return {};
  if (is_transposed) std::reverse(axes.begin(), axes.end());

  Terms& terms = addresses_.terms();
  const Term bytes = terms.constant(bytes_of(type.pointee)), step = form->strides.at(axes.back());
  Term holds = terms.both(form->holds, terms.both(terms.at_most(step, bytes), terms.at_most(bytes, step)));
  if (box != nullptr) holds = terms.both(holds, box->holds);
  if (holds->is(0)) return {};

  TermPrinter print(
      [&](const Value* value) {
        return cat(value->type.element == Scalar::i1 ? "-" : "", "Index{", scalar(value), '}');
      },
      [&](const std::string& value) { return declare("Index", value); });
  const auto range = [&](std::size_t axis) {
    if (box == nullptr) return cat("0, ", type.shape[axis]);
    const std::string begin = print(box->ranges.at(axis).begin);
    return cat(begin, ", ", print(terms.multiply(box->ranges[axis].end, box->is_any)));
  };
  const std::string base = print(form->base), row_bytes = axes.size() == 2 ? print(form->strides.at(axes[0])) : "0";
  const std::string rows = axes.size() == 2 ? range(axes[0]) : "0, 1";
  const std::string cols = range(axes.back());
  std::string condition = holds->is(1) ? "" : print(holds);
  out_.line("const Window window{", base, ", ", row_bytes, ", ", rows, ", ", cols, "};");
  if (box == nullptr || box->ranges[axes.back()].begin->is(0)) return condition;
  return cat(condition, condition.empty() ? "" : " && ", "window.is_aligned()");
}

void Emitter::emit_load(const Op& op) {
  const Value *result = op.result(), *mask = op.optional_operand(1), *other = op.optional_operand(2);
  const Type& type = result->type;
  const auto read = [&](const Position& position, Lanes& lanes) {
    std::string value = cat("memory.read<", stored_type(type.element), ">(", lane(op.operand(0), position, lanes), ')');
    if (mask == nullptr) return value;
    const std::string is_on = lane(mask, position, lanes);
    return cat(is_on, " ? ", value, " : ", other != nullptr ? lane(other, position, lanes) : "0");
  };
  if (!type.is_tensor()) {
    Lanes none;
    scalars_[result] = declare(held_type(type.element), read({}, none));
    return;
  }

  reserve(result);
  const Tile to = tiles_.at(result);
  const Layout layout(type);
  const auto scope = out_.scope();
  const Affine* form = addresses_.affine(op.operand(0));
  const bool lies_in_columns = form != nullptr && layout.axes.size() == 2 &&
                               std::min(layout.rows, layout.cols) >= kShortestTranspose &&
                               form->strides.at(layout.axes[0])->is(bytes_of(type.element));
  const bool is_transposed =
      lies_in_columns && (other == nullptr || (fusion_.is_fused(other) && view_of(other).kind == View::Kind::uniform));
  const std::optional<std::string> condition = declare_window(op, mask, is_transposed);
  if (condition) {
    const auto fast = out_.scope(condition->empty() ? "" : cat("if (", *condition, ')'));
    const Tile arriving =
        is_transposed ? temporary({.element = type.element, .shape = {layout.cols, layout.rows}}) : to;
    if (mask != nullptr) {
      const auto partial = out_.scope("if (!window.covers(", arriving->name, "))");
      if (other == nullptr || is_transposed) {
        out_.line("fill(", arriving->name, ", ", other != nullptr ? uniform(view_of(other).source) : "0", ");");
      } else {
        fusion_.is_fused(other) ? compute(other, to) : copied(tiles_.at(other), to);
      }
    }
    out_.line("memory.load<", stored_type(type.element), ">(", arriving->name, ", window);");
    emitted_.largest_transfer = std::max(emitted_.largest_transfer, layout.bytes());
    if (is_transposed) {
      const Tile scratch = spare(type);
      out_.line("transpose(", to->name, ", ", arriving->name, ", ", scratch->name, ");");
    }
  }
  if (condition && condition->empty()) return;

  const auto slow = out_.scope(condition ? "else" : "");
  Lanes lanes;
  for (const Value* operand : op.operands) gather_tiles(operand, lanes, false);
  for_each_lane(type.shape, [&](const Position& position) { set_lane(to, type, position, read(position, lanes)); });
}

// A transfer to a half type rounds by itself.
const Value* Emitter::before_rounding(const Value* value) const {
  return fusion_.is_fused(value) && value->comes_from("arith.truncf") ? value->producer->operand(0) : value;
}

void Emitter::emit_store(const Op& op) {
  const Value *value = before_rounding(op.operand(1)), *mask = op.optional_operand(2);
  const Type& type = op.operand(1)->type;
  const auto write = [&](const Position& position, Lanes& lanes) {
    const std::string test = mask != nullptr ? cat("if (", lane(mask, position, lanes), ')') : "";
    const auto scope = out_.scope(test);
    const std::string address = lane(op.operand(0), position, lanes);
    out_.line("memory.write<", stored_type(type.element), ">(", address, ", ", lane(value, position, lanes), ");");
  };
  Lanes lanes;
  if (!type.is_tensor()) return write({}, lanes);

  const auto scope = out_.scope();
  const std::optional<std::string> condition = declare_window(op, mask, false);
  if (condition) {
    const Tile from = lanes.tiles[value] = tile_of(value);
    const auto fast = out_.scope(condition->empty() ? "" : cat("if (", *condition, ')'));
    out_.line("memory.store<", stored_type(type.element), ">(window, ", from->name, ", ", stores_++, ");");
    emitted_.largest_transfer = std::max(emitted_.largest_transfer, Layout(type).bytes());
  }
  if (condition && condition->empty()) return;

  const auto slow = out_.scope(condition ? "else" : "");
  for (const Value* operand : {static_cast<const Value*>(op.operand(0)), value, mask})
    gather_tiles(operand, lanes, false);
  for_each_lane(type.shape, [&](const Position& position) { write(position, lanes); });
}

void Emitter::emit_dot(const Op& op) {
  const Value *result = op.result(), *addend = op.operand(2);
  const Shape& shape = result->type.shape;
  const Scalar type = op.operand(0)->type.element;
  if (shape.size() != 2 || !is_float(type) || op.operand(1)->type.element != type) {
    op.refuse("is supported on Ascend only for two matrices of one float type");
  }
  const Index m = shape[0], n = shape[1], k = op.operand(0)->type.shape.at(1);
  const std::string product = cat("Product", emitted_.products.size() + 1);
  std::vector<std::string> arguments{stored_type(type), cat(m), cat(n), cat(k)};
  {
    // The cube core reads a transposed operand as it lies.
    std::vector<Tile> tiles;
    for (const Value* operand : {op.operand(0), op.operand(1)}) {
      const bool is_transposed = fusion_.is_fused(operand) && view_of(operand).kind == View::Kind::transposed;
      tiles.push_back(tile_of(before_rounding(is_transposed ? view_of(operand).source : operand)));
      arguments.emplace_back(is_transposed ? "true" : "false");
      emitted_.largest_transfer = std::max(emitted_.largest_transfer, Layout(operand->type).bytes());
    }
    out_.line("products.multiply<", product, ">(", tiles[0]->name, ", ", tiles[1]->name, ");");
  }
  emitted_.products.push_back(joined(arguments));
  emitted_.workspace_bytes =
      std::max(emitted_.workspace_bytes, round_up(2 * kRequestBytes + 4 * (m * k + k * n + m * n), kRequestBytes));

  const bool is_shared = tiles_.contains(result);
  reserve(result);
  const Tile to = tiles_.at(result);
  const bool adds = !is_zero(addend);
  if (adds) fusion_.is_fused(addend) && !is_shared ? compute(addend, to) : copied(tile_of(addend), to);
  out_.line("products.fetch<", product, adds ? ", true>(" : ", false>(", to->name, ");");
  if (!is_narrow_float(result->type.element)) return;
  const Tile halves = spare(result->type);
  out_.line("round_to<", stored_type(result->type.element), ">(", to->name, ", ", to->name, ", ", halves->name, ");");
}

}  // namespace tegula::triton::ascend
