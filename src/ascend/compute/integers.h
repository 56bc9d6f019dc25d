#pragma once

#include <algorithm>
#include <type_traits>

#include "ascend/compute/grid.h"

namespace tegula::ascend {

// The vector unit's arithmetic on integers, which wraps around. Division by zero gives zero.
template <class T>
T apply_to_integers(Op op, T a, T b, T c) {
  using Bits = std::uint64_t;
  const auto wraps = [](T divisor) { return std::is_signed_v<T> && divisor == static_cast<T>(-1); };
  switch (op) {
    case Op::abs: return a < T{} ? -Bits(a) : Bits(a);
    case Op::neg: return -Bits(a);
    case Op::bit_not: return ~a;
    case Op::relu: return std::max(a, T{});
    case Op::add: return Bits(a) + b;
    case Op::sub: return Bits(a) - b;
    case Op::mul: return Bits(a) * b;
    case Op::div: return b == 0 ? 0 : wraps(b) ? -Bits(a) : a / b;
    case Op::max: return std::max(a, b);
    case Op::min: return std::min(a, b);
    case Op::fmod: return b == 0 || wraps(b) ? 0 : a % b;
    case Op::rem: {
      const T rest = apply_to_integers(Op::fmod, a, b, c);
      return rest != 0 && (rest < T{}) != (b < T{}) ? rest + b : rest;
    }
    case Op::pow: {
      if (b < T{} && a != 1 && !wraps(a)) return 0;
      Bits power = 1;
      for (Bits base = a, exponent = b; exponent != 0; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
      return power;
    }
    case Op::prelu: return a > 0 ? Bits(a) : Bits(a) * b;
    case Op::relu_sub: return a > b ? Bits(a) - b : 0;
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::shl: return Bits(b) < 64 ? Bits(a) << b : 0;
    case Op::shr: return Bits(b) < 64 ? a >> b : a >> 63 >> 1;
    case Op::add_add: return Bits(a) + b + c;
    case Op::sub_add: return Bits(a) - b + c;
    case Op::mul_add: return Bits(a) * b + c;
    case Op::relu_mul_add: return std::max<T>(Bits(a) * b + c, 0);
    default: return a;
  }
}

}  // namespace tegula::ascend
