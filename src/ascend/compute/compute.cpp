#include <cmath>
#include <limits>

#include "ascend/compute/floats.h"
#include "ascend/compute/integers.h"
#include "ascend/compute/step.h"

namespace tegula::ascend {
namespace {

#define TEGULA_FLOAT_ROUTINES(set, operator_set, ...) &operator_set::float_routines,
constexpr PerIsa<const FloatRoutines*> kFloatRoutines = {TEGULA_FOR_EACH_ISA(TEGULA_FLOAT_ROUTINES, )};

constexpr Precision kHalf = {10, 0x1p-14f, 65504.0f};
constexpr Precision kBFloat16 = {7, 0x1p-126f, 0x1.fep127f};

bool holds_float_rows(const View& view) {
  return view.type == Type::f32 && view.rows.block == 0 && view.cols.block == 0 && view.cols.stride == sizeof(float);
}

FloatRows rows_of(const Grid<float>& grid) {
  return {reinterpret_cast<std::byte*>(grid.data), grid.stride * Index{sizeof(float)}};
}

// In place if it can be. What is broadcast is converted only once.
FloatRows float_rows(Scratch& scratch, View view) {
  if (holds_float_rows(view)) return {view.at(0, 0), view.rows.stride};
  const bool rows_repeat = view.rows.block == 0 && view.rows.stride == 0;
  const bool is_splat = view.cols.block == 0 && view.cols.stride == 0;
  if (rows_repeat) view.rows.size = 1;
  if (is_splat) view.cols.size = Tile::kPadding;
  const FloatRows staged = rows_of(read<float>(scratch, view));
  return {staged.data, rows_repeat ? 0 : staged.stride, is_splat};
}

void map_floats(Scratch& scratch, const Step& step) {
  std::array<FloatRows, 3> from;
  for (int each = 0; each < step.source_count; ++each) from[each] = float_rows(scratch, step.from[each]);
  const Index rows = step.to.rows.size;
  const Index cols = step.to.cols.size;
  if (holds_float_rows(step.to)) return floats().map(step.op, float_rows(scratch, step.to), from, rows, cols);
  const auto result = Grid<float>::uninitialised(scratch, rows, cols);
  floats().map(step.op, rows_of(result), from, rows, cols);
  write(step.to, result);
}

template <class T>
void map_integers(Scratch& scratch, const Step& step) {
  std::array<Grid<T>, 3> x;
  for (int each = 0; each < 3; ++each) x[each] = each < step.source_count ? read<T>(scratch, step.from[each]) : x[0];
  fill(x[0], [&](Index row, Index col) {
    return apply_to_integers(step.op, x[0][row][col], x[1][row][col], x[2][row][col]);
  });
  write(step.to, x[0]);
}

// Holds every 64-bit integer exactly, on both x86-64 and aarch64.
using Exact = long double;

float integer_to_float(Exact value, Rounding rounding) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value) return nearest;
  const float other = std::nextafter(nearest, nearest < value ? HUGE_VALF : -HUGE_VALF);
  const auto [inner, outer] = std::minmax(nearest, other, [](float a, float b) { return std::abs(a) < std::abs(b); });
  switch (rounding) {
    case Rounding::away: return value - inner == outer - value ? outer : nearest;
    case Rounding::floor: return std::min(nearest, other);
    case Rounding::ceil: return std::max(nearest, other);
    case Rounding::truncate: return inner;
    case Rounding::odd: return (__builtin_bit_cast(std::uint32_t, inner) & 1) != 0 ? inner : outer;
    default: return nearest;
  }
}

void convert_to_floats(Scratch& scratch, const Step& step) {
  const View& from = step.from[0];
  const Grid<float> values = read<float>(scratch, from);
  const bool is_directed = step.rounding > Rounding::even;
  if (from.type >= Type::i32 && is_directed) {
    with_wide_type(from.type, [&]<class T>(T) {
      const Grid<T> exact = read<T>(scratch, from);
      fill(values, [&](Index row, Index col) { return integer_to_float(exact[row][col], step.rounding); });
    });
  }
  if (step.to.type != Type::f32 && is_directed) {
    floats().round(values, step.rounding, step.to.type == Type::f16 ? &kHalf : &kBFloat16);
  } else if (step.to.type == Type::f32 && from.type == Type::f32) {
    floats().round(values, step.rounding, nullptr);
  }
  write(step.to, values);
}

template <class T>
void convert_to_integers(Scratch& scratch, const Step& step) {
  // Wide enough for every value of T, and for the limits of any type that it can exceed.
  using Wide = std::conditional_t<std::is_same_v<T, float>, double, __int128>;
  const Grid<T> values = read<T>(scratch, step.from[0]);
  if constexpr (std::is_same_v<T, float>) floats().round(values, step.rounding, nullptr);

  const Type type = step.saturates ? step.to.type : Type::i64;
  const bool is_signed = is_signed_integer(type);
  const std::uint64_t highest = ~std::uint64_t{} >> (64 - 8 * size_of(type) + is_signed);
  const std::int64_t lowest = is_signed ? -static_cast<std::int64_t>(highest) - 1 : 0;
  const bool clamps = step.saturates || std::is_same_v<T, float>;
  const auto result = Grid<std::uint64_t>::uninitialised(scratch, values.rows, values.cols);
  fill(result, [&](Index row, Index col) -> std::uint64_t {
    const Wide value = values[row][col];
    if (clamps && value >= static_cast<Wide>(highest)) return highest;
    if (clamps && value <= static_cast<Wide>(lowest)) return lowest;
    // NaN becomes zero.
    return value > 0 ? static_cast<std::uint64_t>(value) : value < 0 ? static_cast<std::int64_t>(value) : 0;
  });
  write(step.to, result);
}

View staging_for(Scratch& scratch, const View& view) {
  return View::dense(view.space, view.type, 0, view.rows.size, view.cols.size)
      .at_address(scratch.take<std::byte>(view.rows.size * view.cols.size * size_of(view.type)));
}

// A tile may be transposed, spread or shifted onto itself.
void copy(Scratch& scratch, const View& to, const View& from) {
  if (to.space != from.space || !overlap(to.bounds(), from.bounds())) return copy_bits(to, from);
  const View staged = staging_for(scratch, to);
  copy_bits(staged, from);
  copy_bits(to, staged);
}

void map(Scratch& scratch, const Step& step) {
  const Type type = step.from[0].type;
  const bool rounds_to_integers = type == Type::f32 && step.rounding != Rounding::none;
  if (step.op == Op::copy && type == step.to.type && !rounds_to_integers) return copy(scratch, step.to, step.from[0]);
  if (step.op == Op::copy && is_float(step.to.type)) return convert_to_floats(scratch, step);
  with_wide_type(type, [&]<class T>(T) {
    if (step.op == Op::copy) return convert_to_integers<T>(scratch, step);
    if constexpr (std::is_same_v<T, float>) {
      map_floats(scratch, step);
    } else {
      map_integers<T>(scratch, step);
    }
  });
}

template <class T>
bool holds(Op op, T a, T b) {
  switch (op) {
    case Op::eq: return a == b;
    case Op::ne: return a != b;
    case Op::lt:
    case Op::min: return a < b;
    case Op::le: return a <= b;
    case Op::ge: return a >= b;
    default: return a > b;
  }
}

template <class T>
void compare(Scratch& scratch, const Step& step) {
  const Grid<T> a = read<T>(scratch, step.from[0]);
  const Grid<T> b = read<T>(scratch, step.from[1]);
  for (Index row = 0; row < a.rows; ++row) {
    for (Index first = 0; first < a.cols; first += 8) {
      unsigned bits = 0;
      for (Index col = first; col < std::min(a.cols, first + 8); ++col) {
        bits |= unsigned{holds(step.op, a[row][col], b[row][col])} << (col - first);
      }
      *step.to.at(row, first / 8) = static_cast<std::byte>(bits);
    }
  }
}

// With elements that are unsigned integers, which keeps every bit.
Step as_bits(Step step, int sources) {
  const Index bytes = size_of(step.to.type);
  step.to.type = bytes == 1 ? Type::u8 : bytes == 2 ? Type::u16 : bytes == 4 ? Type::u32 : Type::u64;
  for (int each = 0; each < sources; ++each) step.from[each].type = step.to.type;
  return step;
}

void select(Scratch& scratch, const Step& step) {
  const auto a = read<std::uint64_t>(scratch, step.from[0]);
  const auto b = read<std::uint64_t>(scratch, step.from[1]);
  const auto mask = read<std::uint64_t>(scratch, step.from[2]);
  fill(a, [&](Index row, Index col) { return (mask[row][col / 8] >> col % 8 & 1) != 0 ? a[row][col] : b[row][col]; });
  write(step.to, a);
}

void gather(Scratch& scratch, const Step& step) {
  const auto places = read<std::int64_t>(scratch, step.from[1]);
  const View& table = step.from[0];
  fill(places, [&](Index row, Index col) {
    const Index place = places[row][col] - step.parameter;
    std::int64_t bits = 0;
    if (place >= 0 && place < table.cols.size) std::memcpy(&bits, table.at(0, place), size_of(table.type));
    return bits;
  });
  write(step.to, places);
}

template <class T>
void reduce(Scratch& scratch, const Step& step) {
  const auto result = Grid<T>::uninitialised(scratch, step.to.rows.size, 1);
  if constexpr (std::is_same_v<T, float>) {
    floats().reduce(step.op, result, float_rows(scratch, step.from[0]), step.from[0].cols.size);
  } else {
    const Grid<T> x = read<T>(scratch, step.from[0]);
    fill(result, [&](Index row, Index /*col*/) {
      T total = x[row][0];
      for (Index col = 1; col < x.cols; ++col) total = apply_to_integers<T>(step.op, total, x[row][col], 0);
      return total;
    });
  }
  write(step.to, result);
}

// Writes whole numbers as the destination's type.
template <class Value>
void generate(Scratch& scratch, const View& to, Value value) {
  with_wide_type(to.type, [&]<class T>(T) {
    const auto result = Grid<T>::uninitialised(scratch, to.rows.size, to.cols.size);
    fill(result, value);
    write(to, result);
  });
}

template <class T>
void search(Scratch& scratch, const Step& step) {
  const Grid<T> x = read<T>(scratch, step.from[0]);
  generate(scratch, step.to, [&](Index row, Index /*col*/) {
    Index best = 0;
    for (Index col = 1; col < x.cols; ++col) best = holds(step.op, x[row][col], x[row][best]) ? col : best;
    return best;
  });
}

template <class T>
void count(Scratch& scratch, const Step& step) {
  const Grid<T> x = read<T>(scratch, step.from[0]);
  using Sum = std::conditional_t<std::is_same_v<T, float>, float, std::uint64_t>;
  fill(x, [&](Index row, Index col) { return static_cast<Sum>(x[row][col]) + static_cast<Sum>(col * step.parameter); });
  write(step.to, x);
}

void multiply(Scratch& scratch, const Step& step) {
  const Tile a = tile_of(read<float>(scratch, step.from[0]));
  const Grid<float> b = read<float>(scratch, step.from[1]);
  // What `mma` finds in the padding could be slow to multiply.
  for (Index row = 0; row < b.rows; ++row) std::fill(b[row] + b.cols, b[row] + b.stride, 0.0f);
  const bool adds = step.source_count == 3;
  const bool is_exact = !is_float(step.to.type);
  const auto c =
      adds && !is_exact ? read<float>(scratch, step.from[2]) : Grid<float>::uninitialised(scratch, a.rows, b.cols);
  if (!is_exact) {
    tile::mma(tile_of(c), a, tile_of(b), adds ? tile::Update::add : tile::Update::overwrite);
    return write(step.to, c);
  }

  // A sum of this many products of bytes is exact in fp32.
  constexpr Index kExactDepth = 1024;
  const std::int32_t zero = 0;
  const View none = View::constant(Type::i32, &zero, a.rows, b.cols).at_address(&zero);
  const auto sums = read<std::int64_t>(scratch, adds ? step.from[2] : none);
  for (Index first = 0; first < a.cols; first += kExactDepth) {
    const Range depth{first, std::min(a.cols, first + kExactDepth)};
    tile::mma(tile_of(c), MatrixView(a).col_range(depth), tile_of(b).row_range(depth));
    fill(sums, [&](Index row, Index col) { return sums[row][col] + static_cast<std::int64_t>(c[row][col]); });
  }
  write(step.to, sums);
}

}  // namespace

const FloatRoutines& floats() { return *for_active_isa(kFloatRoutines); }

void compute(const Step& step) {
  Scratch scratch;
  if (step.is_atomic) {
    const View& to = step.to;
    Step staged = step;
    staged.is_atomic = false;
    staged.to = staging_for(scratch, to);
    map(scratch, staged);
    return map(scratch, {Step::Kind::map, Op::add, to, {to, staged.to}});
  }
  const Type type = step.from[0].type;
  switch (step.kind) {
    case Step::Kind::map: return map(scratch, step);
    case Step::Kind::compare: return with_wide_type(type, [&]<class T>(T) { compare<T>(scratch, step); });
    case Step::Kind::select: return select(scratch, as_bits(step, 2));
    case Step::Kind::reduce: return with_wide_type(type, [&]<class T>(T) { reduce<T>(scratch, step); });
    case Step::Kind::search: return with_wide_type(type, [&]<class T>(T) { search<T>(scratch, step); });
    case Step::Kind::gather: return gather(scratch, step);
    case Step::Kind::count: return with_wide_type(type, [&]<class T>(T) { count<T>(scratch, step); });
    case Step::Kind::triangle:
      return generate(scratch, step.to,
                      [&](Index row, Index col) { return holds(step.op, col - row, step.parameter); });
    case Step::Kind::multiply: return multiply(scratch, step);
    case Step::Kind::clobber:
      return for_each_run(step.to, [](Range run) { std::memset(pointer_to(run.begin), 0xff, run.size()); });
  }
}

}  // namespace tegula::ascend
