// The vector unit. As on the chip, the destination's valid region usually decides how much of each source is read.

#include "ascend/instructions/instruction.h"

namespace tegula::ascend::instruction {
namespace {

constexpr Index kRepeatBytes = 256;
constexpr TileOperand kLibraryScratch = {Space::ub, Type::u8, Format::nd, Pad::none, 0,
                                         1,         8 * kKiB, 1,          8 * kKiB,  184 * kKiB};

Index row_bytes(const View& view) { return view.cols.size * size_of(view.type); }
bool has_shape_of(Tile tile, const View& view) {
  return tile.valid_rows == view.rows.size && tile.valid_cols == view.cols.size;
}

// Repeats the first column, or the first row.
View spread(View view, Each each) {
  Axis& repeated = each == Each::row ? view.cols : view.rows;
  repeated = {repeated.size};
  return view;
}

// A bit for each element of `shape`.
View mask_for(Instruction& call, Tile mask, const View& shape) {
  const View view = call.view(mask);
  return {
      mask.space, Type::u8, -1, view.address, {shape.rows.size, view.rows.stride}, {ceil_div(shape.cols.size, 8), 1}};
}

void hand_over(Instruction& call, Pipe from, Pipe to) {
  call.core().set_flag(from, to, 0, call.site());
  call.core().wait_flag(from, to, 0, call.site());
}

}  // namespace

void map(const char* name, Op op, Tile to, Operand a, Operand b, Operand c, OptionalTile scratch) {
  Instruction call(name, Pipe::v);
  Step step(Step::Kind::map, op, call.view(to), {});
  for (const Operand& operand : {a, b, c}) {
    if (operand.tile != nullptr || operand.scalar != nullptr)
      step.from[step.source_count++] = call.view(operand, step.to);
  }
  call.run(step, scratch != nullptr);
  if (op == Op::pow && !is_float(to.type)) return;
  call.clobber(scratch, op == Op::rsqrt ? kBlockBytes : row_bytes(step.to), step.to);
}

void map_partly(const char* name, Op op, Tile to, Tile a, Tile b) {
  Instruction call(name, Pipe::v);
  const View result = call.view(to);
  const auto clipped = [&](const View& view) {
    return view.window(0, 0, std::min(view.rows.size, result.rows.size), std::min(view.cols.size, result.cols.size));
  };
  const View first = clipped(call.view(a));
  const View second = clipped(call.view(b));
  const bool overlaps = !first.is_empty() && !second.is_empty();
  const Index rows = overlaps ? std::min(first.rows.size, second.rows.size) : 0;
  const Index cols = overlaps ? std::min(first.cols.size, second.cols.size) : 0;
  call.run({Step::Kind::map,
            op,
            result.window(0, 0, rows, cols),
            {first.window(0, 0, rows, cols), second.window(0, 0, rows, cols)}});
  for (const View& only : {first, second}) {
    const auto copy = [&](auto... window) { call.run(Step::copy(result.window(window...), only.window(window...))); };
    copy(0, cols, rows, only.cols.size - cols);
    copy(rows, 0, only.rows.size - rows, only.cols.size);
  }
}

void broadcast(const char* name, Each each, Tile to, Tile from) {
  Instruction call(name, Pipe::v);
  const View result = call.view(to);
  // Unless each row is one block, A2/A3 reads the values as scalars.
  if (each == Each::row && !call.is_a5() && to.cols * size_of(to.type) != kBlockBytes && call.can_use(Pipe::v)) {
    hand_over(call, Pipe::v, Pipe::s);
    hand_over(call, Pipe::s, Pipe::v);
  }
  call.run(Step::copy(result, spread(call.view(from, result), each)));
}

void map_broadcast(const char* name, Op op, Each each, Tile to, Tile a, Tile b, OptionalTile scratch) {
  Instruction call(name, Pipe::v);
  const View result = call.view(to);
  Step step(Step::Kind::map, op, result, {call.view(a, result), call.view(b, result)});
  const bool spreads_a = !has_shape_of(a, result) && has_shape_of(b, result);
  Tile small = spreads_a ? a : b;
  View& values = step.from[spreads_a ? 0 : 1];
  const Index per_block = kBlockBytes / size_of(to.type);
  const bool is_column = each == Each::row && small.format == Format::dn;
  if (each == Each::row && !is_column && small.valid_cols == per_block) {
    values.cols.block = per_block;
  } else {
    values = spread(values, each);
  }
  if (is_column) {
    const Index bytes = std::min<Index>(ceil_div(result.rows.size, 8), result.rows.size < 256 ? 32 : 30) * kRepeatBytes;
    // The values are spread to blocks there, before the other operand is read.
    call.clobber(scratch != nullptr ? scratch : &kLibraryScratch, bytes, result);
  }
  call.run(step, is_column);
}

void convert(Tile to, Tile from, Rounding rounding, bool saturates) {
  Instruction call("TCVT", Pipe::v);
  const View result = call.view(to);
  Step step = Step::copy(result, call.view(from, result));
  step.rounding = rounding;
  step.saturates = saturates;
  call.run(step);
}

void compare(const char* name, Op op, Tile mask, Tile a, Operand b, bool takes_first_of_b) {
  Instruction call(name, Pipe::v);
  const View left = call.view(a);
  const View right = takes_first_of_b ? spread(spread(call.view(b, left), Each::row), Each::col) : call.view(b, left);
  if (a.type == Type::i32 && op != Op::eq && !call.is_a5()) {
    call.report(Kind::trap, Severity::warning, "compares int32_t only for equality on A2/A3, whatever its mode");
    op = Op::eq;
  }
  call.run({Step::Kind::compare, op, mask_for(call, mask, left), {left, right}});
}

void select(const char* name, Tile to, Tile mask, Tile a, Operand b, Tile scratch) {
  Instruction call(name, Pipe::v);
  const View result = call.view(to);
  call.run({Step::Kind::select,
            Op::copy,
            result,
            {call.view(a, result), call.view(b, result), mask_for(call, mask, result)}},
           true);
  call.clobber(&scratch, sizeof(std::uint32_t), result);
}

void reduce(const char* name, Op op, Each each, OptionalTile values, OptionalTile places, Tile from,
            OptionalTile scratch) {
  Instruction call(name, Pipe::v);
  const auto by_rows = [&](Tile tile) { return each == Each::row ? call.view(tile) : call.view(tile).transposed(); };
  const View source = by_rows(from);
  // A row of one repeat is reduced at once.
  const bool takes_turns = each == Each::col || row_bytes(source) > kRepeatBytes;
  View result;
  for (const auto& [tile, kind] : {std::pair{places, Step::Kind::search}, std::pair{values, Step::Kind::reduce}}) {
    if (tile == nullptr) continue;
    result = by_rows(*tile).window(0, 0, source.rows.size, 1);
    call.run({kind, op, result, {source}}, takes_turns);
  }
  if (takes_turns) call.clobber(scratch, kBlockBytes, result);
}

void transpose(Tile to, Tile from, Tile scratch) {
  Instruction call("TTRANS", Pipe::v);
  const View source = call.view(from).transposed();
  const View result = call.view(to, source);
  call.run(Step::copy(result, source), true);
  call.clobber(&scratch, kBlockBytes, result);
}

void gather(Tile to, Tile from, Tile indices, Tile scratch) {
  Instruction call("TGATHER", Pipe::v);
  const View result = call.view(to);
  call.run({Step::Kind::gather, Op::copy, result, {call.flat(from), call.view(indices, result)}}, true);
  call.clobber(&scratch, result.rows.size * result.cols.size * size_of(indices.type), result);
}

// The results lie one after another, whatever the shape of their tile.
void gather_every(Tile to, Tile from, int first, int period) {
  Instruction call("TGATHER", Pipe::v);
  const View all = call.view(from);
  View source = all.window(0, first, all.rows.size, ceil_div(all.cols.size - first, period));
  source.cols.stride *= period;
  source.type = to.type;
  call.run(
      Step::copy(View::dense(to.space, to.type, call.view(to).address, source.rows.size, source.cols.size), source));
}

void count_from(Tile to, const void* start, bool descends, OptionalTile scratch) {
  Instruction call("TCI", scratch == nullptr ? Pipe::s : Pipe::v);
  const View result = call.flat(to).window(0, 0, 1, call.view(to).cols.size);
  Step step(Step::Kind::count, Op::copy, result, {call.view({nullptr, start}, result)});
  step.parameter = descends ? -1 : 1;
  call.run(step, scratch != nullptr);
  call.clobber(scratch, kBlockBytes, result);
}

void triangle(Tile to, bool is_upper, std::int64_t diagonal) {
  Instruction call("TTRI", Pipe::v);
  Step step(Step::Kind::triangle, is_upper ? Op::ge : Op::le, call.view(to), {});
  step.parameter = diagonal;
  call.run(step, true);
}

}  // namespace tegula::ascend::instruction
