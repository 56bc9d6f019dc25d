#pragma once

// The instructions of the vector unit. `tmp` is scratch space, which A2/A3 chips overwrite.

#include "tegula/ascend/tiles.h"

namespace pto {

enum class RoundMode : uint8_t { CAST_NONE, CAST_RINT, CAST_ROUND, CAST_FLOOR, CAST_CEIL, CAST_TRUNC, CAST_ODD };
enum class SaturationMode : uint8_t { ON, OFF };
enum class CmpMode : uint8_t { EQ, NE, LT, GT, LE, GE };
enum class MaskPattern : uint8_t { P0101, P1010, P0001, P0010, P0100, P1000, P1111 };

// The simulator computes both alike.
enum class DivAlgorithm : uint8_t { DEFAULT, HIGH_PRECISION };
using ExpAlgorithm = DivAlgorithm;
using FmodAlgorithm = DivAlgorithm;
using FmodSAlgorithm = DivAlgorithm;
using LogAlgorithm = DivAlgorithm;
using PowAlgorithm = DivAlgorithm;
using RecipAlgorithm = DivAlgorithm;
using RemAlgorithm = DivAlgorithm;
using RemSAlgorithm = DivAlgorithm;
using RsqrtAlgorithm = DivAlgorithm;
using SqrtAlgorithm = DivAlgorithm;

namespace tegula_detail {

template <class... Tiles>
inline constexpr bool kInUb = ((Tiles::Loc == TileType::Vec) && ...);

constexpr bool is_defined(sim::Op op, sim::Type type) {
  const bool needs_integers = op == sim::Op::bit_not || (op >= sim::Op::bit_and && op <= sim::Op::shr);
  const bool needs_floats = op == sim::Op::exp_sub || (op >= sim::Op::exp && op <= sim::Op::reciprocal);
  return type < sim::Type::i8 ? !needs_integers : !needs_floats;
}

template <class To, class... From>
constexpr bool can_map(sim::Op op) {
  return kInUb<To, From...> && ((To::kType == From::kType) && ...) && is_defined(op, To::kType);
}

constexpr sim::Op comparison(CmpMode mode) { return sim::Op(static_cast<int>(sim::Op::eq) + static_cast<int>(mode)); }

}  // namespace tegula_detail

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations

#define TEGULA_PTO_CHECK(NAME, op, ...)                                          \
  static_assert(tegula_detail::can_map<__VA_ARGS__>(tegula_detail::sim::Op::op), \
                #NAME " needs Vec tiles of one type, for which it is defined")
#define TEGULA_PTO_MAP(NAME, op, ...) \
  tegula_detail::run::map(#NAME, tegula_detail::sim::Op::op, to.operand, __VA_ARGS__)
#define TEGULA_PTO_PRECISION DivAlgorithm = DivAlgorithm::DEFAULT,

#define TEGULA_PTO_UNARY(NAME, op, ...)                  \
  template <__VA_ARGS__ class To, class A>               \
  TEGULA_UNWATCHED void NAME(const To& to, const A& a) { \
    TEGULA_PTO_CHECK(NAME, op, To, A);                   \
    TEGULA_PTO_MAP(NAME, op, {&a.operand});              \
  }

#define TEGULA_PTO_BINARY(NAME, op, ...)                             \
  template <__VA_ARGS__ class To, class A, class B>                  \
  TEGULA_UNWATCHED void NAME(const To& to, const A& a, const B& b) { \
    TEGULA_PTO_CHECK(NAME, op, To, A, B);                            \
    TEGULA_PTO_MAP(NAME, op, {&a.operand}, {&b.operand});            \
  }

#define TEGULA_PTO_SCALAR(NAME, op, ...)                                           \
  template <__VA_ARGS__ class To, class A>                                         \
  TEGULA_UNWATCHED void NAME(const To& to, const A& a, typename A::DType scalar) { \
    TEGULA_PTO_CHECK(NAME, op, To, A);                                             \
    TEGULA_PTO_MAP(NAME, op, {&a.operand}, {nullptr, &scalar});                    \
  }

#define TEGULA_PTO_BINARY_WITH_SCRATCH(NAME, op, ...)                                \
  template <__VA_ARGS__ class To, class A, class B, class Tmp>                       \
  TEGULA_UNWATCHED void NAME(const To& to, const A& a, const B& b, const Tmp& tmp) { \
    TEGULA_PTO_CHECK(NAME, op, To, A, B);                                            \
    TEGULA_PTO_MAP(NAME, op, {&a.operand}, {&b.operand}, {}, &tmp.operand);          \
  }

#define TEGULA_PTO_SCALAR_WITH_SCRATCH(NAME, op, ...)                                              \
  template <__VA_ARGS__ class To, class A, class Tmp>                                              \
  TEGULA_UNWATCHED void NAME(const To& to, const A& a, typename A::DType scalar, const Tmp& tmp) { \
    TEGULA_PTO_CHECK(NAME, op, To, A);                                                             \
    TEGULA_PTO_MAP(NAME, op, {&a.operand}, {nullptr, &scalar}, {}, &tmp.operand);                  \
  }

#define TEGULA_PTO_TERNARY(NAME, op, PARAMETERS, ...) \
  template <class To, class A = To, class B = To>     \
  TEGULA_UNWATCHED void NAME PARAMETERS {             \
    TEGULA_PTO_CHECK(NAME, op, To, A, B);             \
    TEGULA_PTO_MAP(NAME, op, __VA_ARGS__);            \
  }

#define TEGULA_PTO_PARTIAL(NAME, op)                                                                     \
  template <class To, class A, class B>                                                                  \
  TEGULA_UNWATCHED void NAME(const To& to, const A& a, const B& b) {                                     \
    TEGULA_PTO_CHECK(NAME, op, To, A, B);                                                                \
    tegula_detail::run::map_partly(#NAME, tegula_detail::sim::Op::op, to.operand, a.operand, b.operand); \
  }

#define TEGULA_PTO_BROADCAST(NAME, op, each, ...)                                                                    \
  template <__VA_ARGS__ class To, class A, class B, class... Tmp>                                                    \
  TEGULA_UNWATCHED void NAME(const To& to, const A& a, const B& b, const Tmp&... tmp) {                              \
    TEGULA_PTO_CHECK(NAME, op, To, A, B);                                                                            \
    tegula_detail::run::map_broadcast(#NAME, tegula_detail::sim::Op::op, tegula_detail::sim::Each::each, to.operand, \
                                      a.operand, b.operand, tegula_detail::run::OptionalTile{&tmp.operand...});      \
  }

#define TEGULA_PTO_REDUCTION(NAME, op, each)                                                                   \
  template <class To, class A, class... Tmp>                                                                   \
  TEGULA_UNWATCHED void NAME(const To& to, const A& a, const Tmp&... tmp) {                                    \
    TEGULA_PTO_CHECK(NAME, op, To, A);                                                                         \
    static_assert(sizeof...(Tmp) == 1 || tegula_detail::sim::Each::each == tegula_detail::sim::Each::col,      \
                  #NAME " needs a scratch tile");                                                              \
    tegula_detail::run::reduce(#NAME, tegula_detail::sim::Op::op, tegula_detail::sim::Each::each, &to.operand, \
                               nullptr, a.operand, tegula_detail::run::OptionalTile{&tmp.operand...});         \
  }

#define TEGULA_PTO_SEARCH(NAME, op, each)                                                                      \
  template <class Places, class A, class Tmp>                                                                  \
  TEGULA_UNWATCHED void NAME(const Places& places, const A& a, const Tmp& tmp) {                               \
    static_assert(tegula_detail::kInUb<Places, A>, #NAME " needs Vec tiles");                                  \
    tegula_detail::run::reduce(#NAME, tegula_detail::sim::Op::op, tegula_detail::sim::Each::each, nullptr,     \
                               &places.operand, a.operand, &tmp.operand);                                      \
  }                                                                                                            \
  template <class To, class Places, class A, class Tmp>                                                        \
  TEGULA_UNWATCHED void NAME(const To& to, const Places& places, const A& a, const Tmp& tmp) {                 \
    TEGULA_PTO_CHECK(NAME, op, To, A);                                                                         \
    tegula_detail::run::reduce(#NAME, tegula_detail::sim::Op::op, tegula_detail::sim::Each::each, &to.operand, \
                               &places.operand, a.operand, &tmp.operand);                                      \
  }

// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
TEGULA_PTO_UNARY(TABS, abs, )
TEGULA_PTO_UNARY(TNEG, neg, )
TEGULA_PTO_UNARY(TNOT, bit_not, )
TEGULA_PTO_UNARY(TRELU, relu, )
TEGULA_PTO_UNARY(TEXP, exp, TEGULA_PTO_PRECISION)
TEGULA_PTO_UNARY(TLOG, log, TEGULA_PTO_PRECISION)
TEGULA_PTO_UNARY(TSQRT, sqrt, TEGULA_PTO_PRECISION)
TEGULA_PTO_UNARY(TRSQRT, rsqrt, TEGULA_PTO_PRECISION)
TEGULA_PTO_UNARY(TRECIP, reciprocal, TEGULA_PTO_PRECISION)

TEGULA_PTO_BINARY(TADD, add, )
TEGULA_PTO_BINARY(TSUB, sub, )
TEGULA_PTO_BINARY(TMUL, mul, )
TEGULA_PTO_BINARY(TDIV, div, TEGULA_PTO_PRECISION)
TEGULA_PTO_BINARY(TMAX, max, )
TEGULA_PTO_BINARY(TMIN, min, )
TEGULA_PTO_BINARY(TFMOD, fmod, TEGULA_PTO_PRECISION)
TEGULA_PTO_BINARY(TSUBRELU, relu_sub, )
TEGULA_PTO_BINARY(TAND, bit_and, )
TEGULA_PTO_BINARY(TOR, bit_or, )
TEGULA_PTO_BINARY(TSHL, shl, )
TEGULA_PTO_BINARY(TSHR, shr, )
TEGULA_PTO_BINARY_WITH_SCRATCH(TXOR, bit_xor, )
TEGULA_PTO_BINARY_WITH_SCRATCH(TPRELU, prelu, )
TEGULA_PTO_BINARY_WITH_SCRATCH(TREM, rem, TEGULA_PTO_PRECISION)
TEGULA_PTO_BINARY_WITH_SCRATCH(TPOW, pow, TEGULA_PTO_PRECISION)

TEGULA_PTO_SCALAR(TADDS, add, )
TEGULA_PTO_SCALAR(TSUBS, sub, )
TEGULA_PTO_SCALAR(TMULS, mul, )
TEGULA_PTO_SCALAR(TDIVS, div, TEGULA_PTO_PRECISION)
TEGULA_PTO_SCALAR(TMAXS, max, )
TEGULA_PTO_SCALAR(TMINS, min, )
TEGULA_PTO_SCALAR(TFMODS, fmod, TEGULA_PTO_PRECISION)
TEGULA_PTO_SCALAR(TLRELU, prelu, )
TEGULA_PTO_SCALAR(TANDS, bit_and, )
TEGULA_PTO_SCALAR(TORS, bit_or, )
TEGULA_PTO_SCALAR(TSHLS, shl, )
TEGULA_PTO_SCALAR(TSHRS, shr, )
TEGULA_PTO_SCALAR_WITH_SCRATCH(TXORS, bit_xor, )
TEGULA_PTO_SCALAR_WITH_SCRATCH(TREMS, rem, TEGULA_PTO_PRECISION)
TEGULA_PTO_SCALAR_WITH_SCRATCH(TPOWS, pow, TEGULA_PTO_PRECISION)

TEGULA_PTO_TERNARY(TADDC, add_add, (const To& to, const To& a, const To& b, const To& c),
                   {&a.operand}, {&b.operand}, {&c.operand})
TEGULA_PTO_TERNARY(TSUBC, sub_add, (const To& to, const To& a, const To& b, const To& c),
                   {&a.operand}, {&b.operand}, {&c.operand})
TEGULA_PTO_TERNARY(TADDSC, add_add, (const To& to, const To& a, typename To::DType scalar, const To& b),
                   {&a.operand}, {nullptr, &scalar}, {&b.operand})
TEGULA_PTO_TERNARY(TSUBSC, sub_add, (const To& to, const To& a, typename To::DType scalar, const To& b),
                   {&a.operand}, {nullptr, &scalar}, {&b.operand})
TEGULA_PTO_TERNARY(TMULADDDST, mul_add, (const To& to, const A& a, const B& b),
                   {&a.operand}, {&b.operand}, {&to.operand})
TEGULA_PTO_TERNARY(TFUSEDMULADD, mul_add, (const To& to, const A& a, const B& b),
                   {&a.operand}, {&to.operand}, {&b.operand})
TEGULA_PTO_TERNARY(TFUSEDMULADDRELU, relu_mul_add, (const To& to, const A& a, const B& b),
                   {&a.operand}, {&to.operand}, {&b.operand})

TEGULA_PTO_PARTIAL(TPARTADD, add)
TEGULA_PTO_PARTIAL(TPARTMUL, mul)
TEGULA_PTO_PARTIAL(TPARTMAX, max)
TEGULA_PTO_PARTIAL(TPARTMIN, min)

TEGULA_PTO_BROADCAST(TROWEXPANDADD, add, row, )
TEGULA_PTO_BROADCAST(TROWEXPANDSUB, sub, row, )
TEGULA_PTO_BROADCAST(TROWEXPANDMUL, mul, row, )
TEGULA_PTO_BROADCAST(TROWEXPANDDIV, div, row, TEGULA_PTO_PRECISION)
TEGULA_PTO_BROADCAST(TROWEXPANDMAX, max, row, )
TEGULA_PTO_BROADCAST(TROWEXPANDMIN, min, row, )
TEGULA_PTO_BROADCAST(TROWEXPANDEXPDIF, exp_sub, row, )
TEGULA_PTO_BROADCAST(TCOLEXPANDADD, add, col, )
TEGULA_PTO_BROADCAST(TCOLEXPANDSUB, sub, col, )
TEGULA_PTO_BROADCAST(TCOLEXPANDMUL, mul, col, )
TEGULA_PTO_BROADCAST(TCOLEXPANDDIV, div, col, TEGULA_PTO_PRECISION)
TEGULA_PTO_BROADCAST(TCOLEXPANDMAX, max, col, )
TEGULA_PTO_BROADCAST(TCOLEXPANDMIN, min, col, )
TEGULA_PTO_BROADCAST(TCOLEXPANDEXPDIF, exp_sub, col, )

TEGULA_PTO_REDUCTION(TROWSUM, add, row)
TEGULA_PTO_REDUCTION(TROWPROD, mul, row)
TEGULA_PTO_REDUCTION(TROWMAX, max, row)
TEGULA_PTO_REDUCTION(TROWMIN, min, row)
TEGULA_PTO_REDUCTION(TCOLSUM, add, col)
TEGULA_PTO_REDUCTION(TCOLPROD, mul, col)
TEGULA_PTO_REDUCTION(TCOLMAX, max, col)
TEGULA_PTO_REDUCTION(TCOLMIN, min, col)
TEGULA_PTO_SEARCH(TROWARGMAX, max, row)
TEGULA_PTO_SEARCH(TROWARGMIN, min, row)
TEGULA_PTO_SEARCH(TCOLARGMAX, max, col)
TEGULA_PTO_SEARCH(TCOLARGMIN, min, col)
// clang-format on

template <class To, class A, class Tmp>
void TCOLSUM(const To& to, const A& a, const Tmp& tmp, bool is_binary) {
  is_binary ? TCOLSUM(to, a, tmp) : TCOLSUM(to, a);
}

template <class To, class A, class Tmp>
void TRSQRT(const To& to, const A& a, const Tmp& tmp) {
  TEGULA_PTO_CHECK(TRSQRT, rsqrt, To, A);
  TEGULA_PTO_MAP(TRSQRT, rsqrt, {&a.operand}, {}, {}, &tmp.operand);
}

template <TEGULA_PTO_PRECISION class To, class A>
void TDIVS(const To& to, typename To::DType scalar, const A& a) {
  TEGULA_PTO_CHECK(TDIVS, div, To, A);
  TEGULA_PTO_MAP(TDIVS, div, {nullptr, &scalar}, {&a.operand});
}

template <class To, class A>
void TAXPY(const To& to, const A& a, typename A::DType scalar) {
  static_assert(tegula_detail::kInUb<To, A> && (To::kType == A::kType || (To::kType == tegula_detail::sim::Type::f32 &&
                                                                          A::kType == tegula_detail::sim::Type::f16)),
                "TAXPY needs Vec tiles of one type, or adds half to float");
  const typename To::DType factor = scalar;
  TEGULA_PTO_MAP(TAXPY, mul_add, {&a.operand}, {nullptr, &factor}, {&to.operand});
}

template <class To, class A>
void TROWEXPAND(const To& to, const A& a) {
  TEGULA_PTO_CHECK(TROWEXPAND, copy, To, A);
  tegula_detail::run::broadcast("TROWEXPAND", tegula_detail::sim::Each::row, to.operand, a.operand);
}

template <class To, class A>
void TCOLEXPAND(const To& to, const A& a) {
  TEGULA_PTO_CHECK(TCOLEXPAND, copy, To, A);
  tegula_detail::run::broadcast("TCOLEXPAND", tegula_detail::sim::Each::col, to.operand, a.operand);
}

template <class To, class A>
TEGULA_UNWATCHED void TCVT(const To& to, const A& a, RoundMode mode, SaturationMode saturation = SaturationMode::ON) {
  static_assert(tegula_detail::kInUb<To, A>, "TCVT needs Vec tiles");
  tegula_detail::run::convert(to.operand, a.operand, tegula_detail::sim::Rounding(mode),
                              saturation == SaturationMode::ON);
}

template <class To, class A, class Tmp, std::enable_if_t<is_tile_data_v<Tmp>, int> = 0>
void TCVT(const To& to, const A& a, const Tmp& /*tmp*/, RoundMode mode,
          SaturationMode saturation = SaturationMode::ON) {
  TCVT(to, a, mode, saturation);
}

// A mask has a bit for each element, from the low end of a row's first byte on.
template <class Mask, class A, class B>
void TCMP(const Mask& mask, const A& a, const B& b, CmpMode mode) {
  static_assert(tegula_detail::kInUb<Mask, A, B> && A::kType == B::kType, "TCMP needs Vec tiles, and two of one type");
  tegula_detail::run::compare("TCMP", tegula_detail::comparison(mode), mask.operand, a.operand, {&b.operand}, false);
}

template <class Mask, class A>
void TCMPS(const Mask& mask, const A& a, typename A::DType scalar, CmpMode mode) {
  static_assert(tegula_detail::kInUb<Mask, A>, "TCMPS needs Vec tiles");
  tegula_detail::run::compare("TCMPS", tegula_detail::comparison(mode), mask.operand, a.operand, {nullptr, &scalar},
                              false);
}

template <class Mask, class A, class B, std::enable_if_t<is_tile_data_v<B>, int> = 0>
void TCMPS(const Mask& mask, const A& a, const B& b, CmpMode mode) {
  static_assert(tegula_detail::kInUb<Mask, A, B> && A::kType == B::kType, "TCMPS needs Vec tiles, and two of one type");
  tegula_detail::run::compare("TCMPS", tegula_detail::comparison(mode), mask.operand, a.operand, {&b.operand}, true);
}

template <class To, class Mask, class Tmp>
void TSEL(const To& to, const Mask& mask, const To& a, const To& b, const Tmp& tmp) {
  static_assert(tegula_detail::kInUb<To, Mask>, "TSEL needs Vec tiles");
  tegula_detail::run::select("TSEL", to.operand, mask.operand, a.operand, {&b.operand}, tmp.operand);
}

template <class To, class Mask, class A, class Tmp>
void TSELS(const To& to, const Mask& mask, const A& a, const Tmp& tmp, typename A::DType scalar) {
  static_assert(tegula_detail::kInUb<To, Mask, A> && To::kType == A::kType,
                "TSELS needs Vec tiles, and two of one type");
  tegula_detail::run::select("TSELS", to.operand, mask.operand, a.operand, {nullptr, &scalar}, tmp.operand);
}

template <class To, class A, class Tmp>
void TTRANS(const To& to, const A& a, const Tmp& tmp) {
  TEGULA_PTO_CHECK(TTRANS, copy, To, A);
  tegula_detail::run::transpose(to.operand, a.operand, tmp.operand);
}

template <class To, class A, class Indices, class Tmp>
void TGATHER(const To& to, const A& a, const Indices& indices, const Tmp& tmp) {
  TEGULA_PTO_CHECK(TGATHER, copy, To, A);
  static_assert(tegula_detail::kInUb<Indices> && Indices::kType >= tegula_detail::sim::Type::i16,
                "TGATHER needs integer indices");
  tegula_detail::run::gather(to.operand, a.operand, indices.operand, tmp.operand);
}

template <class To, class A, MaskPattern Pattern>
void TGATHER(const To& to, const A& a) {
  static_assert(tegula_detail::kInUb<To, A> && sizeof(typename To::DType) == sizeof(typename A::DType),
                "TGATHER needs Vec tiles with elements of one size");
  constexpr int kPlace = static_cast<int>(Pattern);
  constexpr int kPeriod = Pattern == MaskPattern::P1111 ? 1 : Pattern <= MaskPattern::P1010 ? 2 : 4;
  tegula_detail::run::gather_every(to.operand, a.operand, (kPlace + 2) % kPeriod, kPeriod);
}

template <class To, class T, int Descends>
void TCI(const To& to, T start) {
  static_assert(tegula_detail::kInUb<To> && std::is_same_v<typename To::DType, T>,
                "TCI needs a Vec tile of its start's type");
  tegula_detail::run::count_from(to.operand, &start, Descends != 0, nullptr);
}

template <class To, class Tmp, class T, int Descends>
void TCI(const To& to, T start, const Tmp& tmp) {
  static_assert(tegula_detail::kInUb<To> && std::is_same_v<typename To::DType, T>,
                "TCI needs a Vec tile of its start's type");
  tegula_detail::run::count_from(to.operand, &start, Descends != 0, &tmp.operand);
}

template <class To, int IsUpper>
void TTRI(const To& to, int diagonal) {
  static_assert(tegula_detail::kInUb<To>, "TTRI needs a Vec tile");
  tegula_detail::run::triangle(to.operand, IsUpper != 0, diagonal);
}

}  // namespace pto
