// tt.dot and tt.dot_scaled, which the host computes.

#include <algorithm>

#include "triton/cpu/emitter.h"
#include "triton/ops.h"

namespace tegula::triton::cpu {
namespace {

// Of a tile of rank 2, or of rank 3 inside a loop over `item`.
std::string matrix(const Tile& tile) {
  const std::size_t rank = tile.strides.size();
  return cat('{', tile.data, rank == 3 ? " + item * " + tile.strides[0] : "", ", ", tile.strides.at(rank - 2), ", ",
             tile.strides.back(), '}');
}

}  // namespace

// The host converts the half types, and transposes, faster than a loop here would.
Tile Emitter::matrices(Value* value, Scalar type) {
  if (type == value->type.element && !fusion_.is_fused(value)) return tiles_.at(value);
  if (value->comes_from("tt.trans")) {
    const Tile inner = matrices(value->producer->operand(0), type);
    Tile turned{inner.type, inner.data, {}};
    for (const Index axis : value->producer->integers("order")) turned.strides.push_back(inner.strides.at(axis));
    return turned;
  }
  Tile tile = new_tile(type, value->type.shape);
  fill(tile, value);
  return tile;
}

// An operand of tt.dot_scaled, in f32.
Tile Emitter::unscaled(const Op& op, std::size_t side, Index depth) {
  const Shape& shape = op.result()->type.shape;
  const std::size_t rank = shape.size();
  const Index rows = shape.at(rank - 2 + side), items = rank == 3 ? shape[0] : 1;
  const Values scales = op.segment(3 + side);
  const Index groups = scales.empty() ? 1 : scales[0]->type.shape.at(rank - 1);
  Tile codes = matrices(op.operand(side), op.operand(side)->type.element);
  Tile result = new_tile(Scalar::f32, rank == 3 ? Shape{items, rows, depth} : Shape{rows, depth});
  const std::string first_scale = scales.empty() ? "nullptr" : cat(dense(scales[0]), " + item * ", rows * groups);
  if (side == 1) std::swap(codes.strides.at(rank - 2), codes.strides.back());

  const auto loop = out_.scope("for (Index item = 0; item < ", items, "; ++item)");
  out_.line("program.host.unscale(", result.data, " + item * ", rows * depth, ", {", matrix(codes), ", ",
            op.integer(side == 0 ? "a_elem_type" : "b_elem_type"), ", ",
            op.has(side == 0 ? "lhs_k_pack" : "rhs_k_pack") ? "true, " : "false, ", first_scale, ", ",
            type_literal(scales.empty() ? Scalar::i8 : scales[0]->type.element), ", ", groups, "}, ", rows, ", ", depth,
            ");");
  if (side == 1) std::swap(result.strides[rank - 2], result.strides.back());
  return result;
}

void Emitter::emit_dot(const Op& op) {
  const Type& type = op.result()->type;
  const std::size_t rank = type.shape.size();
  if (rank != 2 && rank != 3) op.refuse("is not supported for other than two or three dimensions");
  const Tile result = home(op.result());
  const auto scope = out_.scope();

  const Scalar left = op.operand(0)->type.element, right = op.operand(1)->type.element;
  const bool is_scaled = op.name == "tt.dot_scaled";
  const Scalar operands = is_scaled || left != right || (is_float(left) && bytes_of(left) == 1) ? Scalar::f32 : left;
  if (!is_float(operands) && operands != Scalar::i8) op.refuse(cat("is not supported for ", name_of(operands)));
  constexpr Index kTwoToAByte = 4;  // Triton's number for e2m1
  const bool is_packed = is_scaled && op.integer("a_elem_type") == kTwoToAByte && op.has("lhs_k_pack");
  const Index depth = op.operand(0)->type.shape.at(rank - 1) * (is_packed ? 2 : 1);
  const Tile a = is_scaled ? unscaled(op, 0, depth) : matrices(op.operand(0), operands);
  const Tile b = is_scaled ? unscaled(op, 1, depth) : matrices(op.operand(1), operands);

  // Half-precision totals are rounded once.
  const Tile totals = is_narrow_float(type.element) ? new_tile(Scalar::f32, type.shape) : result;
  std::string addend;
  if (Value* given = op.operand(2); !is_zero(given)) {
    const bool is_ready = totals.type == type.element && !fusion_.is_fused(given) && tiles_.at(given).lease.empty();
    if (!is_ready) fill(totals, given);
    addend = is_ready ? tiles_.at(given).data : totals.data;
  }
  const Index m = type.shape[rank - 2], n = type.shape[rank - 1];
  {
    const auto loop = out_.scope("for (Index item = 0; item < ", count_of(type.shape) / (m * n), "; ++item)");
    out_.line("program.host.dot(", totals.data, " + item * ", m * n, ", ", type_literal(operands), ", ", matrix(a),
              ", ", matrix(b), ", ", addend.empty() ? "nullptr" : cat(addend, " + item * ", m * n), ", ", m, ", ", n,
              ", ", depth, ");");
  }
  if (totals.type == type.element) return;
  for_each(type.shape, width_for({}, type.shape), [&](const Position& position) {
    const Lanes total = read(totals, position);
    write(result, position, {convert_float(total.text, Scalar::f32, type.element), total.width});
  });
}

}  // namespace tegula::triton::cpu
