#pragma once

// Arithmetic on blocks. The destination comes first, may be an operand too, and takes the first operand's shape. The
// second operand is a block, a number, or a line with a value `per_row` or `per_col`. No shape may be empty.

#include "npu/blocks.h"

namespace tegula::npu {

// A2/A3 does not wait for one vector instruction's result before it starts the next.
AICORE inline void settle() {
  if constexpr (!kIsA5) pipe_barrier(PIPE_V);
}

template <int N>
struct PerRow {
  int address;

  AICORE auto tile(Index rows) const {
    pto::Tile<pto::TileType::Vec, float, N, 1, pto::BLayout::ColMajor, pto::DYNAMIC, 1> column(rows);
    pto::TASSIGN(column, address);
    return column;
  }
};
template <int N>
struct PerCol {
  int address;
};
template <int N>
AICORE inline PerRow<N> per_row(const Line<N>& values) {
  return {values.address};
}
template <int N>
AICORE inline PerCol<N> per_col(const Line<N>& values) {
  return {values.address};
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and parts of declarations
#define TEGULA_NPU_BODY(INSTRUCTION, ...)           \
  {                                                 \
    auto result = to.shaped(a.rows, a.cols).tile(); \
    auto first = a.tile();                          \
    __VA_ARGS__;                                    \
    pto::INSTRUCTION;                               \
    settle();                                       \
  }
#define TEGULA_NPU_UNARY(name, NAME) \
  template <class To, int R, int C>  \
  AICORE inline void name(To&& to, const Block<R, C>& a) TEGULA_NPU_BODY(T##NAME(result, first), )
#define TEGULA_NPU_BINARY(name, NAME)                                                                                 \
  template <class To, int R, int C>                                                                                   \
  AICORE inline void name(To&& to, const Block<R, C>& a, const Block<R, C>& b) TEGULA_NPU_BODY(                       \
      T##NAME(result, first, second),                                                                                 \
      auto second = ub_tile<float, R, C>(b.address, a.rows, a.cols)) template <class To, int R, int C, int N>         \
  AICORE inline void name(To&& to, const Block<R, C>& a, PerRow<N> b) TEGULA_NPU_BODY(                                \
      TROWEXPAND##NAME(result, first, second), auto second = b.tile(a.rows)) template <class To, int R, int C, int N> \
  AICORE inline void name(To&& to, const Block<R, C>& a, PerCol<N> b) TEGULA_NPU_BODY(                                \
      TCOLEXPAND##NAME(result, first, second), auto second = ub_tile<float, 1, N>(b.address, 1, a.cols))
#define TEGULA_NPU_SCALAR(name, NAME) \
  template <class To, int R, int C>   \
  AICORE inline void name(To&& to, const Block<R, C>& a, float b) TEGULA_NPU_BODY(T##NAME##S(result, first, b), )
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
TEGULA_NPU_UNARY(copy, MOV)
TEGULA_NPU_UNARY(abs, ABS)
TEGULA_NPU_UNARY(exp, EXP)
TEGULA_NPU_UNARY(log, LOG)
TEGULA_NPU_UNARY(sqrt, SQRT)
TEGULA_NPU_BINARY(add, ADD)
TEGULA_NPU_BINARY(sub, SUB)
TEGULA_NPU_BINARY(mul, MUL)
TEGULA_NPU_BINARY(div, DIV)
TEGULA_NPU_BINARY(larger, MAX)
TEGULA_NPU_BINARY(smaller, MIN)
TEGULA_NPU_SCALAR(add, ADD)
TEGULA_NPU_SCALAR(mul, MUL)
TEGULA_NPU_SCALAR(larger, MAX)
TEGULA_NPU_SCALAR(smaller, MIN)

// To a whole number.
template <class To, int R, int C>
AICORE inline void round(To&& to, const Block<R, C>& a, pto::RoundMode mode) TEGULA_NPU_BODY(TCVT(result, first, mode), )
// clang-format on

#undef TEGULA_NPU_BODY
#undef TEGULA_NPU_UNARY
#undef TEGULA_NPU_BINARY
#undef TEGULA_NPU_SCALAR

    // It keeps its shape.
    template <int R, int C>
    AICORE inline void fill(const Block<R, C>& block, float value) {
  auto result = block.tile();
  pto::TEXPANDS(result, value);
  settle();
}

// first, first + 1, ...
template <int N>
AICORE inline void count_up(Line<N>& to, Index first, Index count) {
  static_assert(N <= Ub::kCountLength);
  add(to, Line<N>(Ub::kCounts, 1, count), static_cast<float>(first));
}

// to(i, j) = down(i) - across(j)
template <int R, int C, int M, int N>
AICORE inline void differences(Block<R, C>& to, const Line<M>& down, const Line<N>& across) {
  fill(to.shaped(down.cols, across.cols), 0);
  add(to, to, per_row(down));
  sub(to, to, per_col(across));
}

// to = x where `test` compares so with 0, and 0 elsewhere. Unlike a product with a mask, this drops NaN.
template <int R, int C>
AICORE inline void keep_where(Block<R, C>& to, const Block<R, C>& x, const Block<R, C>& test, pto::CmpMode mode) {
  constexpr int kMaskBytes = pieces_in(C, 256) * 32;
  auto mask = ub_tile<std::uint8_t, R, kMaskBytes>(Ub::kScratch, x.rows, pieces_in(x.cols, 8));
  auto scratch = ub_tile<float, 1, Ub::kZeroLength>(Ub::kZero, 1, Ub::kZeroLength);
  auto tested = ub_tile<float, R, C>(test.address, x.rows, x.cols);
  auto kept = x.tile();
  auto result = to.shaped(x.rows, x.cols).tile();
  pto::TCMPS(mask, tested, 0.0f, mode);
  settle();
  pto::TSELS(result, mask, kept, scratch, 0.0f);
  settle();
}

// to = a where `left` compares so with `right`, and b elsewhere. All have one shape.
template <int N>
AICORE inline void choose(const Line<N>& to, const Line<N>& left, pto::CmpMode mode, const Line<N>& right,
                          const Line<N>& a, const Line<N>& b) {
  constexpr int kMaskBytes = pieces_in(N, 256) * 32;
  auto mask = ub_tile<std::uint8_t, 1, kMaskBytes>(Ub::kScratch, 1, pieces_in(to.cols, 8));
  auto scratch = ub_tile<std::uint32_t, 1, 16>(Ub::kScratch + kMaskBytes, 1, 16);
  auto result = to.tile(), first = left.tile(), second = right.tile(), chosen = a.tile(), otherwise = b.tile();
  pto::TCMP(mask, first, second, mode);
  settle();
  pto::TSEL(result, mask, chosen, otherwise, scratch);
  settle();
}

// Fills a line with the first value of another. Adding -0 changes no number.
template <int N>
AICORE inline void spread(Line<N>& to, const Line<N>& number) {
  fill(to, -0.0f);
  add(to, to, PerRow<8>{number.address});
}

// The vendor's library wants tiles of one height, and a column is whole blocks of 32 bytes.
#define TEGULA_NPU_ROW_REDUCTION(name, INSTRUCTION)                           \
  template <int N, int R, int C>                                              \
  AICORE inline void name(Line<N>& to, const Block<R, C>& x) {                \
    constexpr int kHeight = pieces_in(R, 8) * 8;                              \
    auto result = PerRow<kHeight>{to.shaped(1, x.rows).address}.tile(x.rows); \
    auto terms = ub_tile<float, kHeight, C>(x.address, x.rows, x.cols);       \
    auto scratch = ub_tile<float, kHeight, C>(Ub::kScratch, x.rows, x.cols);  \
    pto::INSTRUCTION(result, terms, scratch);                                 \
    settle();                                                                 \
  }
TEGULA_NPU_ROW_REDUCTION(row_sums, TROWSUM)
TEGULA_NPU_ROW_REDUCTION(row_maxima, TROWMAX)
#undef TEGULA_NPU_ROW_REDUCTION

template <int R, int C>
AICORE inline void col_sums(Line<C>& to, const Block<R, C>& x) {
  auto result = to.shaped(1, x.cols).tile();
  auto terms = x.tile();
  pto::TCOLSUM(result, terms);
  settle();
}

// Each row becomes the sum of those up to it.
template <int R, int C>
AICORE inline void sum_down(const Block<R, C>& x) {
  for (Index row = 1; row < x.rows; ++row) add(x.row(row), x.row(row), x.row(row - 1));
}

// Not in place.
template <int R, int C>
AICORE inline void transpose(Block<C, R>& to, const Block<R, C>& x) {
  auto result = to.shaped(x.cols, x.rows).tile();
  auto source = x.tile();
  auto scratch = ub_tile<float, R, C>(Ub::kScratch, R, C);
  pto::TTRANS(result, source, scratch);
  settle();
}

// to(i) = table(places(i)), for whole lines. It overwrites `places`, which must all be within the table.
template <int N, int TableSize>
AICORE inline void look_up(Line<N>& to, const Line<TableSize>& table, const Line<N>& places) {
  auto numbers = places.tile();
  auto integers = places.template tile<std::int32_t>();
  auto scratch = ub_tile<std::int32_t, 1, N>(Ub::kScratch, 1, N);
  auto source = table.tile();
  auto result = to.shaped(1, N).tile();
  pto::TCVT(integers, numbers, pto::RoundMode::CAST_RINT);
  settle();
  pto::TGATHER(result, source, integers, scratch);
  settle();
}

}  // namespace tegula::npu
