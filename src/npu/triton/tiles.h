#pragma once

// Triton's tensors in UB, and the vector pipe's work on them. A float of any type is held as fp32, a truth value as the
// float 1 or 0, and an integer of up to 32 bits as int32. The result comes first, and may be an operand too.

#include "npu/flags.h"
#include "npu/triton/scalars.h"
#include "npu/vector.h"

namespace tegula::npu::triton {

template <class T, int R, int C>
struct Tile {
  using Element = T;
  static constexpr int kRows = R, kCols = C, kPitch = most(C, 8);

  int address;

  AICORE auto all() const { return ub_tile<T, R, kPitch>(address, R, C); }
  // Only while a ScalarWork lives.
  AICORE T get(Index row, Index col) const { return all().GetValue(row * kPitch + col); }
  AICORE void set(Index row, Index col, T value) const { all().SetValue(row * kPitch + col, value); }
};

template <int R, int C>
using Floats = Tile<f32, R, C>;

// Room for an instruction's own use, as large as the tile that it works on.
struct Spare {
  int address;
};

// While it lives the scalar pipe has the tiles: it follows the vector pipe's earlier work, and precedes its later work.
class ScalarWork {
 public:
  AICORE ScalarWork() { order<PIPE_V, PIPE_S>(); }
  AICORE ~ScalarWork() { order<PIPE_S, PIPE_V>(); }
  ScalarWork(const ScalarWork&) = delete;
  ScalarWork& operator=(const ScalarWork&) = delete;
};

// A line with a value for each row, or for each column.
struct EachRow {
  int address;
};
struct EachCol {
  int address;
};

template <class T, int R>
AICORE inline auto column_at(int address) {
  pto::Tile<pto::TileType::Vec, T, pieces_in(R, 8) * 8, 1, pto::BLayout::ColMajor, pto::DYNAMIC, 1> column(R);
  pto::TASSIGN(column, address);
  return column;
}

template <class X>
AICORE inline auto line_at(int address) {
  return Tile<typename X::Element, 1, X::kCols>{address}.all();
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and parts of declarations
// clang-format off
#define TEGULA_UNARY(name, INSTRUCTION)        \
  template <class X>                           \
  AICORE inline void name(X to, X a) {         \
    auto result = to.all(), first = a.all();   \
    pto::INSTRUCTION(result, first);           \
    settle();                                  \
  }
#define TEGULA_WITH(name, Second, INSTRUCTION, ...) \
  template <class X>                                \
  AICORE inline void name(X to, X a, Second b) {    \
    auto result = to.all(), first = a.all();        \
    auto second = __VA_ARGS__;                      \
    pto::INSTRUCTION(result, first, second);        \
    settle();                                       \
  }
#define TEGULA_BINARY(name, NAME)                                                                    \
  TEGULA_WITH(name, X, T##NAME, b.all())                                                             \
  TEGULA_WITH(name, EachRow, TROWEXPAND##NAME, column_at<typename X::Element, X::kRows>(b.address))  \
  TEGULA_WITH(name, EachCol, TCOLEXPAND##NAME, line_at<X>(b.address))

TEGULA_UNARY(copy, TMOV)
TEGULA_UNARY(abs, TABS)
TEGULA_UNARY(exp, TEXP)
TEGULA_UNARY(log, TLOG)
TEGULA_UNARY(sqrt, TSQRT)
TEGULA_BINARY(add, ADD)
TEGULA_BINARY(sub, SUB)
TEGULA_BINARY(mul, MUL)
TEGULA_BINARY(div, DIV)
TEGULA_BINARY(maximum, MAX)
TEGULA_BINARY(minimum, MIN)
TEGULA_WITH(add, typename X::Element, TADDS, b)
TEGULA_WITH(mul, typename X::Element, TMULS, b)
TEGULA_WITH(maximum, typename X::Element, TMAXS, b)
TEGULA_WITH(minimum, typename X::Element, TMINS, b)

// The vendor's library wants tiles of one height, and a column is whole blocks of 32 bytes.
#define TEGULA_REDUCTION(name, NAME)                                                    \
  template <class To, int R, int C>                                                     \
  AICORE inline void name##_of_rows(To to, Floats<R, C> x, Spare spare) {               \
    constexpr int kHeight = pieces_in(R, 8) * 8;                                        \
    auto result = column_at<f32, R>(to.address);                                        \
    auto terms = ub_tile<f32, kHeight, Floats<R, C>::kPitch>(x.address, R, C);          \
    auto scratch = ub_tile<f32, kHeight, Floats<R, C>::kPitch>(spare.address, R, C);    \
    pto::TROW##NAME(result, terms, scratch);                                            \
    settle();                                                                           \
  }                                                                                     \
  template <int R, int C>                                                               \
  AICORE inline void name##_of_cols(Floats<1, C> to, Floats<R, C> x) {                  \
    auto result = to.all();                                                             \
    auto terms = x.all();                                                               \
    pto::TCOL##NAME(result, terms);                                                     \
    settle();                                                                           \
  }
TEGULA_REDUCTION(sums, SUM)
TEGULA_REDUCTION(maxima, MAX)
TEGULA_REDUCTION(minima, MIN)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)
#undef TEGULA_UNARY
#undef TEGULA_WITH
#undef TEGULA_BINARY
#undef TEGULA_REDUCTION

// A2/A3 moves no 64-bit elements.
template <int R, int C>
AICORE inline void copy(Tile<i64, R, C> to, Tile<i64, R, C> from) {
  auto result = ub_tile<i32, R, 2 * most(C, 8)>(to.address, R, 2 * C), source = result;
  pto::TASSIGN(source, from.address);
  pto::TMOV(result, source);
  settle();
}

template <class X>
AICORE inline void fill(X to, typename X::Element value) {
  auto result = to.all();
  pto::TEXPANDS(result, value);
  settle();
}

// Adding -0 changes no number.
template <class X>
AICORE inline void broadcast(X to, EachRow line) {
  fill(to, static_cast<typename X::Element>(-0.0f));
  add(to, to, line);
}

template <class X>
AICORE inline void broadcast(X to, EachCol line) {
  auto result = to.all();
  auto source = line_at<X>(line.address);
  pto::TCOLEXPAND(result, source);
  settle();
}

template <int C>
AICORE inline void count_from(Tile<i32, 1, C> to, i32 first) {
  const ScalarWork work;
  auto result = to.all();
  pto::TCI<decltype(result), i32, 0>(result, first);
}

// Not in place.
template <class T, int R, int C>
AICORE inline void transpose(Tile<T, C, R> to, Tile<T, R, C> x, Spare spare) {
  auto result = to.all();
  auto source = x.all(), scratch = Tile<T, R, C>{spare.address}.all();
  pto::TTRANS(result, source, scratch);
  settle();
}

// Of the vendor's tiles. A float becomes an integer by truncation.
template <class To, class From>
AICORE inline void convert_part(To to, From from) {
  using Source = typename From::DType;
  using Result = typename To::DType;
  if constexpr (std::is_same_v<Result, Source>) {
    pto::TMOV(to, from);
  } else if constexpr (sizeof(Result) < sizeof(Source)) {
    // By default A5 would turn what overflows into the largest finite number.
    pto::TCVT(to, from, pto::RoundMode::CAST_RINT, pto::SaturationMode::OFF);
  } else {
    constexpr auto kRounding = kIsFloat<Result> ? pto::RoundMode::CAST_RINT : pto::RoundMode::CAST_TRUNC;
    pto::TCVT(to, from, sizeof(Result) > sizeof(Source) ? pto::RoundMode::CAST_NONE : kRounding);
  }
  settle();
}

template <class To, class From>
AICORE inline void convert(To to, From from) {
  convert_part(to.all(), from.all());
}

template <class Half, int R, int C>
AICORE inline void round_to(Floats<R, C> to, Floats<R, C> x, Spare spare) {
  const auto halves = ub_tile<Half, R, most(C, 16)>(spare.address, R, C);
  convert_part(halves, x.all());
  convert_part(to.all(), halves);
}

// Room for a comparison: 64 bytes for TSEL, and then for each row a bit for each element, in whole blocks.
struct MaskRoom {
  int address;

  template <class X>
  AICORE auto bits() const {
    return ub_tile<std::uint8_t, X::kRows, pieces_in(X::kCols, 256) * 32>(address + 64, X::kRows,
                                                                          pieces_in(X::kCols, 8));
  }
};

// On A2/A3, TSELS has the scalar pipe write its number without waiting. So it has a place of its own, and is always 0.
inline constexpr int kZeroAddress = 0;

// Integers may be compared only for equality.
template <class X>
AICORE inline void compare(Floats<X::kRows, X::kCols> to, X a, pto::CmpMode mode, X b, MaskRoom room) {
  auto mask = room.bits<X>();
  auto first = a.all(), second = b.all();
  auto result = to.all();
  auto zero = ub_tile<f32, 1, 16>(kZeroAddress, 1, 16);
  pto::TCMP(mask, first, second, mode);
  settle();
  fill(to, 1);
  pto::TSELS(result, mask, result, zero, 0.0f);
  settle();
}

template <class X>
AICORE inline void select(X to, Floats<X::kRows, X::kCols> condition, X a, X b, MaskRoom room) {
  auto mask = room.bits<X>();
  auto truth = condition.all();
  auto result = to.all(), first = a.all(), second = b.all();
  auto scratch = ub_tile<std::uint32_t, 1, 16>(room.address, 1, 16);
  pto::TCMPS(mask, truth, 1.0f, pto::CmpMode::EQ);
  settle();
  pto::TSEL(result, mask, first, second, scratch);
  settle();
}

template <class X>
AICORE inline void negate_truth(X to, X a) {
  mul(to, a, -1);
  add(to, to, 1);
}

}  // namespace tegula::npu::triton
