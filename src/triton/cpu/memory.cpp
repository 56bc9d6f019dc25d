// Loads, stores and atomics. The kernel describes the lanes, and host/access.h walks them.

#include <algorithm>
#include <array>

#include "triton/cpu/emitter.h"
#include "triton/ops.h"

namespace tegula::triton::cpu {
namespace {

// The axes that an Access has: it needs none of size 1, but one at least.
std::vector<std::size_t> long_axes(const Shape& shape) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 || (axes.empty() && axis + 1 == shape.size())) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

// Declares `access`.
void Emitter::describe_access(const Op& op, Value* mask, Scalar type) {
  Value* pointers = op.operand(0);
  const Shape& shape = pointers->type.shape;
  const std::vector<std::size_t> axes = long_axes(shape);
  const Affine* affine = options_.optimises ? addresses_.affine(pointers) : nullptr;
  const Box* box = options_.optimises && mask != nullptr ? addresses_.box(mask) : nullptr;
  TermPrinter print([&](const Value* value) { return cat("Index{", scalar(value), '}'); },
                    [&](const std::string& value) { return declare("Index", out_.fresh("e"), value); });

  std::vector<std::string> described;
  for (const std::size_t axis : axes) {
    const std::string stride = affine != nullptr ? print(affine->strides.at(axis)) : "0";
    std::string range = cat("0, ", shape[axis]);
    if (box != nullptr) {
      // A box that does not hold must exclude nothing.
      const std::string holds = print(box->holds);
      const std::string begin = print(box->ranges.at(axis).begin);
      const std::string end = print(addresses_.terms().multiply(box->ranges[axis].end, box->is_any));
      range = cat(holds, " ? ", begin, " : 0, ", holds, " ? ", end, " : ", shape[axis]);
    }
    described.push_back(cat('{', shape[axis], ", ", stride, ", ", range, '}'));
  }
  if (described.empty()) described.emplace_back("{1, 0, 0, 1}");
  const std::string base = affine != nullptr ? print(affine->base) : "0";
  out_.line("Axis axes[] = {", joined(described), "};");
  out_.line("Access access{", add_site(op), ", ", type_literal(type), ", ", described.size(), ", axes, ", base, "};");
  if (const auto number = streams_.number(op)) out_.line("streams[", *number, "].follow(access);");

  const auto otherwise_compute = [&](const char* member, Value* value, Term holds) {
    if (holds != nullptr && holds->is(1)) return;
    const std::string test = holds != nullptr ? cat("if (!", print(holds), ") [[unlikely]]") : "";
    const auto scope = out_.scope(test);
    const std::string data = dense(value);
    out_.line("access.", member, " = ", data, ';');
  };
  otherwise_compute("pointers", pointers, affine != nullptr ? affine->holds : nullptr);
  if (mask != nullptr) otherwise_compute("mask", mask, box != nullptr ? box->holds : nullptr);
}

// A tile whose strides the host has written to the array `strides`.
Tile Emitter::with_strides(Scalar type, const std::string& data, const Shape& shape, const std::string& strides,
                           bool has_dense_rows) {
  Tile tile{
      type,
      declare(cat(stored_type(type), '*'), out_.fresh("t"), cat("static_cast<", stored_type(type), "*>(", data, ')')),
      std::vector<std::string>(shape.size(), "0")};
  const std::vector<std::size_t> axes = long_axes(shape);
  for (std::size_t place = 0; place < axes.size(); ++place) {
    const bool is_dense = has_dense_rows && place + 1 == axes.size();
    tile.strides[axes[place]] = is_dense ? "1" : declare("Index", out_.fresh("s"), cat(strides, '[', place, ']'));
  }
  return tile;
}

// A larger tile outweighs a call, and inlining takes the compiler's time.
bool Emitter::is_row_stream(const Op& op) const {
  return options_.optimises && streams_.number(op) && long_axes(op.operand(0)->type.shape).size() == 1;
}

Emitter::Ahead Emitter::look_ahead(const Op& op) {
  Ahead ahead{{}, streams_.only_waits(op)};
  for (const Op* access : streams_.served_by(op)) {
    const Type& type = access->operand(0)->type;
    const std::string stream =
        declare("Stream", out_.fresh("ahead"), cat("streams[", streams_.number(*access).value_or(0), ']'));
    ahead.tiles.push_back({type.pointee, stream + ".next", {stream + ".row_stride", cat(bytes_of(type.pointee))}});
    if (type.shape.size() == 1) ahead.tiles.back().strides.erase(ahead.tiles.back().strides.begin());
  }
  return ahead;
}

void Emitter::prefetch(const Ahead& ahead, const Position& position) {
  if (!options_.optimises) return;
  for (const Tile& tile : ahead.tiles) out_.line("simd::prefetch(nullptr, ", tile.address(position), ");");
}

void Emitter::emit_load(const Op& op) {
  const Value* result = op.result();
  const Type& type = result->type;
  const std::string element = stored_type(type.element);
  Value *mask = op.optional_operand(1), *other = op.optional_operand(2);
  if (!type.is_tensor()) {
    std::string value = cat("element<", op.has("isVolatile") ? "volatile " : "", element, ">(program, ", add_site(op),
                            ", ", scalar(op.operand(0)), ", false)");
    if (type.element == Scalar::i1) value = cat("truth(", value, " != 0)");
    if (mask != nullptr) value = cat(scalar(mask), " ? ", value, " : ", other != nullptr ? scalar(other) : "0");
    scalars_[result] = {declare(lanes_type(type.element, 1), out_.fresh("v"), value)};
    return;
  }

  const auto is_for_products = [&](const Op* user) {
    if (user->name != "tt.trans") return user->name == "tt.dot";
    const auto& next = fusion_.users(user->result());
    return std::all_of(next.begin(), next.end(), [](const Op* each) { return each->name == "tt.dot"; });
  };
  const auto& users = fusion_.users(result);
  const bool borrows = options_.optimises && !tiles_.contains(result) && fusion_.can_stay_in_place(op);
  const bool takes_any = std::all_of(users.begin(), users.end(), is_for_products);
  const Tile buffer = home(result);
  const std::string lease = out_.fresh("lease"), strides = out_.fresh("strides");
  out_.line("Lease ", lease, "; Index ", strides, '[', type.shape.size(), "];");
  {
    const auto scope = out_.scope();
    describe_access(op, mask, type.element);
    const bool has_one_fill =
        other == nullptr || (is_splat(other) && fusion_.is_fused(other) && type.element != Scalar::i1);
    Memo memo;
    if (has_one_fill) {
      out_.line("const ", element, " fill = ", other != nullptr ? evaluate(other, {}, memo).text : "0", ';');
    } else {
      fill(buffer, other);
    }
    out_.line(lease, " = ", is_row_stream(op) ? "load_stream" : "program.host.load", "(program, access, ", buffer.data,
              ", ", has_one_fill ? "&fill" : "nullptr", ", Borrowing::",
              !borrows    ? "none"
              : takes_any ? "any_strides"
                          : "dense_rows",
              ", ", strides, ");");
  }
  if (!borrows) return;
  Tile tile = with_strides(type.element, lease + ".data", type.shape, strides, !takes_any);
  tile.lease = lease;
  tiles_.insert_or_assign(result, tile);
}

void Emitter::emit_store(const Op& op) {
  Value *value = op.operand(1), *mask = op.optional_operand(2);
  const Type& type = value->type;
  if (!type.is_tensor()) {
    out_.line(mask != nullptr ? cat("if (", scalar(mask), ") ") : "", "element<", stored_type(type.element),
              ">(program, ", add_site(op), ", ", scalar(op.operand(0)), ", true) = ", scalar(value),
              type.element == Scalar::i1 ? " & 1;" : ";");
    return;
  }

  const auto scope = out_.scope();
  describe_access(op, mask, type.element);
  if (!fusion_.is_fused(value) && tiles_.at(value).lease.empty()) {
    return out_.line("program.host.store(program, access, ", tiles_.at(value).data, ");");
  }
  std::vector<std::string> leases;
  for (const Value* source : fusion_.sources(value)) {
    if (const std::string& lease = tiles_.at(source).lease; !lease.empty()) leases.push_back(lease);
  }
  const Tile buffer = new_tile(type.element, type.shape);
  out_.line("const Lease sources[] = {", leases.empty() ? "{}" : joined(leases), "};");
  out_.line("Index strides[", type.shape.size(), "];");
  const std::string start = cat(is_row_stream(op) ? "begin_stream" : "program.host.begin_store", "(program, access, ",
                                buffer.data, ", sources, ", leases.size(), ", strides)");
  const Tile destination = with_strides(type.element, start, type.shape, "strides", true);
  fill(destination, value, false, look_ahead(op));
  out_.line("if (", destination.data, " == ", buffer.data, ") program.host.store(program, access, ", buffer.data, ");");
}

void Emitter::emit_atomic(const Op& op) {
  const std::string_view kind = std::string_view(op.name).substr(std::string_view("tt.atomic_").size());
  Value *values = nullptr, *expected = nullptr, *mask = nullptr;
  Atomic atomic = Atomic::exchange;
  if (kind == "rmw" || kind == "store") {
    values = op.operand(1), mask = op.optional_operand(2);
    if (kind == "rmw") atomic = static_cast<Atomic>(std::clamp<Index>(op.integer("atomic_rmw_op"), 1, 10));
  } else if (kind == "cas") {
    atomic = Atomic::cas, expected = op.operand(1), values = op.operand(2);
  } else if (kind == "load") {
    atomic = Atomic::load, mask = op.optional_operand(1);
  } else if (kind == "poll") {
    atomic = Atomic::poll, values = op.operand(1), expected = op.optional_operand(2);
  } else {
    op.refuse("is not supported");
  }

  const Value* result = op.results.empty() ? nullptr : op.result();
  const Type& pointers = op.operand(0)->type;
  const Tile results = result != nullptr && pointers.is_tensor()
                           ? home(result)
                           : new_tile(result != nullptr ? result->type.element : pointers.pointee, pointers.shape);
  {
    const auto scope = out_.scope();
    describe_access(op, mask, pointers.pointee);
    const std::string first = values != nullptr ? dense(values) : "nullptr";
    const std::string second = expected != nullptr ? dense(expected) : "nullptr";
    out_.line("program.host.atomic(program, access, Atomic(", static_cast<int>(atomic), "), ", first, ", ", second,
              ", ", results.data, ");");
  }
  if (result != nullptr && !pointers.is_tensor()) scalars_[result] = read(results, {});
}

}  // namespace tegula::triton::cpu
