#pragma once

// The instructions that move data between buffers, and those of the cube unit.

#include "tegula/ascend/tiles.h"

namespace pto {

enum class AtomicType : uint8_t { AtomicNone, AtomicAdd };
enum class ReluPreMode : uint8_t { NoRelu, NormalRelu };
enum class AccToVecMode : uint8_t { SingleModeVec0, SingleModeVec1, DualModeSplitM, DualModeSplitN };
enum class TFillPadMode : uint8_t { Normal, InPlace, Expand };
enum class AccPhase : uint8_t { Unspecified, Partial, Final, Unknown = Unspecified };
enum class STPhase : uint8_t { Unspecified, Partial, Final };

namespace tegula_detail {

template <class A, class B>
inline constexpr bool kSameSize = sizeof(typename A::DType) == sizeof(typename B::DType);

// What leaves L0C may be rounded to a half type on its way.
template <class To, class From>
constexpr bool keeps_values() {
  using Element = typename To::DType;
  if (From::Loc != TileType::Acc) return kSameSize<To, From>;
  const bool is_half = std::is_same_v<Element, half> || std::is_same_v<Element, bfloat16_t>;
  return std::is_same_v<Element, typename From::DType> || (is_half && From::kType == sim::Type::f32);
}

template <class TileData, class Global>
constexpr bool has_transfer(bool is_load) {
  const sim::Format tile = TileData::kFormat;
  if (tile == sim::Format(Global::layout) || TileData::Rows == 1 || TileData::Cols == 1) return true;
  if (TileData::Loc == TileType::Acc) return Global::layout == Layout::ND;
  const sim::Format boxed = Global::layout == Layout::ND ? sim::Format::nz : sim::Format::zn;
  return is_load && TileData::Loc == TileType::Mat && Global::layout != Layout::NZ && tile == boxed;
}

constexpr bool has_path(TileType to, TileType from) {
  switch (from) {
    case TileType::Vec: return to == TileType::Vec || (sim::kIsA5 && to == TileType::Mat);
    case TileType::Mat: return to == TileType::Left || to == TileType::Right || to == TileType::Bias;
    case TileType::Acc: return to == TileType::Mat || (sim::kIsA5 && to == TileType::Vec);
    default: return false;
  }
}

template <class To, class From>
sim::MoveOptions checked_move(ReluPreMode relu, AccToVecMode mode, int64_t from_row = 0, int64_t from_col = 0,
                              int64_t to_row = 0, int64_t to_col = 0) {
  static_assert(has_path(To::Loc, From::Loc), "this chip has no path between these two buffers");
  static_assert(keeps_values<To, From>() || To::Loc == TileType::Bias, "a move cannot convert between these types");
  return {from_row, from_col, to_row, to_col, relu == ReluPreMode::NormalRelu, sim::Delivery(mode)};
}

template <class C, class A, class B>
void multiply(const char* name, const C& c, const A& a, const B& b, run::OptionalTile addend, AccPhase phase,
              bool is_one_row = false) {
  static_assert(C::Loc == TileType::Acc && A::Loc == TileType::Left && B::Loc == TileType::Right,
                "a product takes an Acc, a Left and a Right tile");
  static_assert(
      A::kType == B::kType && (A::kType == sim::Type::i8 ? C::kType == sim::Type::i32
                                                         : A::kType < sim::Type::i8 && C::kType == sim::Type::f32),
      "a product takes two equal float types into float, or int8_t into int32_t");
  run::multiply(name, c.operand, a.operand, b.operand, addend, sim::Phase(phase), is_one_row);
}

}  // namespace tegula_detail

template <class TileData, class Global>
TEGULA_UNWATCHED void TLOAD(const TileData& to, const Global& from) {
  static_assert(TileData::Loc == TileType::Vec || TileData::Loc == TileType::Mat, "TLOAD needs a Vec or Mat tile");
  static_assert(tegula_detail::kSameSize<TileData, Global>, "TLOAD needs elements of one size");
  static_assert(tegula_detail::has_transfer<TileData, Global>(true), "TLOAD cannot convert between these layouts");
  static_assert(tegula_detail::sim::kIsA5 || TileData::Loc != TileType::Vec || TileData::Rows <= 4095,
                "TLOAD takes at most 4095 rows");
  tegula_detail::run::load(to.operand, from.operand());
}

template <STPhase Phase, class TileData, class Global, AtomicType Atomic = AtomicType::AtomicNone,
          ReluPreMode Relu = ReluPreMode::NoRelu>
TEGULA_UNWATCHED void TSTORE(const Global& to, const TileData& from) {
  static_assert(TileData::Loc == TileType::Vec || TileData::Loc == TileType::Acc ||
                    (TileData::Loc == TileType::Mat && !tegula_detail::sim::kIsA5),
                "TSTORE cannot read this buffer");
  static_assert(tegula_detail::keeps_values<Global, TileData>(), "TSTORE cannot convert between these types");
  static_assert(tegula_detail::has_transfer<TileData, Global>(false), "TSTORE cannot convert between these layouts");
  tegula_detail::run::store(to.operand(), from.operand, tegula_detail::sim::Phase(Phase),
                            Atomic == AtomicType::AtomicAdd, Relu == ReluPreMode::NormalRelu);
}

template <class TileData, class Global, AtomicType Atomic = AtomicType::AtomicNone,
          ReluPreMode Relu = ReluPreMode::NoRelu>
TEGULA_UNWATCHED void TSTORE(const Global& to, const TileData& from) {
  TSTORE<STPhase::Unspecified, TileData, Global, Atomic, Relu>(to, from);
}

// Each takes a ReluPreMode, or an AccToVecMode and then a ReluPreMode, after its two types.
#define TEGULA_PTO_MOVE(NAME, routine, PARAMETERS, ...)                                          \
  template <class To, class From, ReluPreMode Relu = ReluPreMode::NoRelu>                        \
  void NAME PARAMETERS {                                                                         \
    tegula_detail::run::routine(                                                                 \
        to.operand, from.operand,                                                                \
        tegula_detail::checked_move<To, From>(Relu, AccToVecMode::SingleModeVec0, __VA_ARGS__)); \
  }                                                                                              \
  template <class To, class From, AccToVecMode Mode, ReluPreMode Relu = ReluPreMode::NoRelu>     \
  void NAME PARAMETERS {                                                                         \
    tegula_detail::run::routine(to.operand, from.operand,                                        \
                                tegula_detail::checked_move<To, From>(Relu, Mode, __VA_ARGS__)); \
  }

TEGULA_PTO_MOVE(TMOV, move, (const To& to, const From& from), 0, 0)
TEGULA_PTO_MOVE(TEXTRACT, extract, (const To& to, const From& from, uint16_t row = 0, uint16_t col = 0), row, col)
TEGULA_PTO_MOVE(TINSERT, insert, (const To& to, const From& from, uint16_t row, uint16_t col), 0, 0, row, col)
#undef TEGULA_PTO_MOVE

template <TFillPadMode Mode = TFillPadMode::Normal, class To, class From>
void TFILLPAD(const To& to, const From& from) {
  static_assert(To::Loc == From::Loc && tegula_detail::kSameSize<To, From>,
                "TFILLPAD needs tiles of one buffer and type");
  static_assert(To::Loc == TileType::Mat || (To::Loc == TileType::Vec && To::PadVal != PadValue::Null),
                "TFILLPAD needs a Mat tile, or a Vec tile with a PadValue");
  const char* name = Mode == TFillPadMode::InPlace ? "TFILLPAD_INPLACE" : "TFILLPAD";
  tegula_detail::run::fill_padding(name, to.operand, from.operand);
}

// Its type is never deduced, which leaves a call without template arguments to the form above.
template <class TileData, PadValue Value = PadValue::Zero>
void TFILLPAD(const std::decay_t<TileData>& to, const std::decay_t<TileData>& from) {
  static_assert(TileData::Loc == TileType::Mat && Value <= PadValue::Zero, "this TFILLPAD pads a Mat tile with zeros");
  TFILLPAD(to, from);
}

template <class To, class From>
void TFILLPAD_INPLACE(const To& to, const From& from) {
  TFILLPAD<TFillPadMode::InPlace>(to, from);
}

template <class To, class From>
void TFILLPAD_EXPAND(const To& to, const From& from) {
  TFILLPAD<TFillPadMode::Expand>(to, from);
}

template <class TileData>
void TEXPANDS(const TileData& to, typename TileData::DType scalar) {
  static_assert(TileData::Loc == TileType::Vec || TileData::Loc == TileType::Mat, "TEXPANDS needs a Vec or Mat tile");
  tegula_detail::run::fill(to.operand, &scalar);
}

#define TEGULA_PTO_PRODUCTS(NAME, is_one_row)                                              \
  template <AccPhase Phase = AccPhase::Unspecified, class C, class A, class B>             \
  void NAME(const C& c, const A& a, const B& b) {                                          \
    tegula_detail::multiply(#NAME, c, a, b, nullptr, Phase, is_one_row);                   \
  }                                                                                        \
  template <AccPhase Phase = AccPhase::Unspecified, class C, class A, class B>             \
  void NAME##_ACC(const C& c, const C& addend, const A& a, const B& b) {                   \
    tegula_detail::multiply(#NAME "_ACC", c, a, b, &addend.operand, Phase, is_one_row);    \
  }                                                                                        \
  template <AccPhase Phase = AccPhase::Unspecified, class C, class A, class B>             \
  void NAME##_ACC(const C& c, const A& a, const B& b) {                                    \
    NAME##_ACC<Phase>(c, c, a, b);                                                         \
  }                                                                                        \
  template <AccPhase Phase = AccPhase::Unspecified, class C, class A, class B, class Bias> \
  void NAME##_BIAS(const C& c, const A& a, const B& b, const Bias& bias) {                 \
    static_assert(Bias::Loc == TileType::Bias && Bias::kType == C::kType,                  \
                  #NAME "_BIAS needs a Bias tile of the accumulator's type");              \
    tegula_detail::multiply(#NAME "_BIAS", c, a, b, &bias.operand, Phase, is_one_row);     \
  }

TEGULA_PTO_PRODUCTS(TMATMUL, false)
TEGULA_PTO_PRODUCTS(TGEMV, true)
#undef TEGULA_PTO_PRODUCTS

}  // namespace pto
