#pragma once

// value.h for an Ascend vector core: a line of UB, which each operation takes from a pool and its destructor returns.
// All work is on one pipe, so a line can be reused at once.

#include "npu/flags.h"
#include "npu/vector.h"
#include "special/formulas/ascend.h"

#define TEGULA_FORMULA AICORE inline
#define TEGULA_LONG_FORMULA AICORE inline

namespace tegula::npu::formulas {

inline constexpr bool kFuses = false;

using Lanes = Line<Evaluation::kLanes>;

class Pool {
 public:
  // A formula that needed more would run past the end of UB, which the simulator reports.
  static constexpr int kFirst = Ub{}.used;

  Index lanes = 0;

  AICORE int take() {
    int place = 0;
    while ((taken_ >> place & 1) != 0) ++place;
    taken_ |= std::uint64_t{1} << place;
    return place;
  }
  AICORE void give_back(int place) { taken_ &= ~(std::uint64_t{1} << place); }

 private:
  std::uint64_t taken_ = 0;
};

class Value {
 public:
  AICORE explicit Value(Pool& pool) : pool_(&pool), place_(pool.take()) {}
  AICORE Value(const Value& other) : Value(other.pool()) { copy(line(), other.line()); }
  AICORE Value(Value&& other) noexcept : pool_(other.pool_), place_(other.place_) { other.place_ = -1; }
  AICORE Value& operator=(Value other) {
    const int old = place_;
    place_ = other.place_;
    other.place_ = old;
    return *this;
  }
  AICORE ~Value() {
    if (place_ >= 0) pool_->give_back(place_);
  }

  AICORE Pool& pool() const { return *pool_; }
  AICORE Lanes line() const { return {Pool::kFirst + place_ * Lanes::kRowBytes, 1, pool_->lanes}; }

 private:
  Pool* pool_;
  int place_;
};

AICORE inline Value filled(const Value& like, float number) {
  Value result(like.pool());
  fill(result.line(), number);
  return result;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations
#define TEGULA_ON_LINES(declaration, function, ...) \
  AICORE inline Value declaration {                 \
    Value result(a.pool());                         \
    npu::function(result.line(), __VA_ARGS__);      \
    return result;                                  \
  }
TEGULA_ON_LINES(abs(const Value& a), abs, a.line())
TEGULA_ON_LINES(exp(const Value& a), exp, a.line())
TEGULA_ON_LINES(log(const Value& a), log, a.line())
TEGULA_ON_LINES(sqrt(const Value& a), sqrt, a.line())
TEGULA_ON_LINES(round(const Value& a), round, a.line(), pto::RoundMode::CAST_RINT)
TEGULA_ON_LINES(operator+(const Value & a, const Value & b), add, a.line(), b.line())
TEGULA_ON_LINES(operator-(const Value & a, const Value & b), sub, a.line(), b.line())
TEGULA_ON_LINES(operator*(const Value & a, const Value & b), mul, a.line(), b.line())
TEGULA_ON_LINES(operator/(const Value & a, const Value & b), div, a.line(), b.line())
TEGULA_ON_LINES(operator+(const Value & a, float b), add, a.line(), b)
TEGULA_ON_LINES(operator*(const Value & a, float b), mul, a.line(), b)
#undef TEGULA_ON_LINES

AICORE inline Value operator-(const Value& a) { return a * -1.0f; }
AICORE inline Value operator-(const Value& a, float b) { return a + -b; }
AICORE inline Value operator+(float a, const Value& b) { return b + a; }
AICORE inline Value operator-(float a, const Value& b) { return -b + a; }
AICORE inline Value operator*(float a, const Value& b) { return b * a; }
AICORE inline Value operator/(float a, const Value& b) { return filled(b, a) / b; }

template <class B, class C>
AICORE inline Value fma(const Value& a, const B& b, const C& c) {
  return a * b + c;
}

// 1 or 0. The layout of a comparison's bits is the vendor's secret, so they are never kept.
struct Mask {
  Value truth;
};

AICORE inline Mask compare(const Value& a, const Value& b, pto::CmpMode mode) {
  Mask mask{filled(a, 1)};
  choose(mask.truth.line(), a.line(), mode, b.line(), mask.truth.line(), filled(a, 0).line());
  return mask;
}

#define TEGULA_COMPARISON(sign, MODE)                                                                            \
  AICORE inline Mask operator sign(const Value& a, const Value& b) { return compare(a, b, pto::CmpMode::MODE); } \
  AICORE inline Mask operator sign(const Value& a, float b) { return a sign filled(a, b); }
TEGULA_COMPARISON(==, EQ)
TEGULA_COMPARISON(<, LT)
TEGULA_COMPARISON(<=, LE)
TEGULA_COMPARISON(>, GT)
TEGULA_COMPARISON(>=, GE)
#undef TEGULA_COMPARISON
// NOLINTEND(bugprone-macro-parentheses)

AICORE inline Mask operator~(const Mask& a) { return {1.0f - a.truth}; }
AICORE inline Mask operator&(const Mask& a, const Mask& b) { return {a.truth * b.truth}; }
AICORE inline Mask operator|(const Mask& a, const Mask& b) { return {a.truth + b.truth - a.truth * b.truth}; }

AICORE inline Value select(const Mask& mask, const Value& a, const Value& b) {
  Value result = filled(a, 1);
  choose(result.line(), mask.truth.line(), pto::CmpMode::EQ, result.line(), a.line(), b.line());
  return result;
}
AICORE inline Value select(const Mask& mask, const Value& a, float b) { return select(mask, a, filled(a, b)); }
AICORE inline Value select(const Mask& mask, float a, const Value& b) { return select(mask, filled(b, a), b); }
AICORE inline Value select(const Mask& mask, float a, float b) { return select(mask, filled(mask.truth, a), b); }

AICORE inline bool any(const Mask& mask) {
  const Value room(mask.truth.pool());
  Lanes largest = room.line();
  row_maxima(largest, mask.truth.line());
  order<PIPE_V, PIPE_S>();
  const bool is_any = largest.tile().GetValue(0) != 0;
  order<PIPE_S, PIPE_V>();
  return is_any;
}

// From -126 to 127: the integer that is its bits.
AICORE inline Value power_of_two(const Value& exponent) {
  Value result(exponent.pool());
  const Value bits = (exponent + 127.0f) * 0x1p23f;
  auto integers = result.line().tile<std::int32_t>();
  auto numbers = bits.line().tile();
  pto::TCVT(integers, numbers, pto::RoundMode::CAST_RINT);
  settle();
  return result;
}

AICORE inline Value scale(const Value& x, const Value& exponent) {
  const Value half = round(exponent * 0.5f);
  return x * power_of_two(half) * power_of_two(exponent - half);
}

}  // namespace tegula::npu::formulas
