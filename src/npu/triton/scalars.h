#pragma once

// Triton's scalars on the scalar pipe. Integers wrap, and no divisor traps. Every float is held as a `float`.

#include <cstdint>
#include <type_traits>

#include "npu/device.h"

namespace tegula::npu::triton {

using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using f16 = half;
using bf16 = bfloat16_t;
using f32 = float;

template <class T>
inline constexpr bool kIsFloat = !std::is_integral_v<T>;
// The integer of its size.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 1, i8,
                                std::conditional_t<sizeof(T) == 2, i16, std::conditional_t<sizeof(T) == 4, i32, i64>>>;
template <class T>
using Held = std::conditional_t<kIsFloat<T>, float, T>;

template <class To, class From>
AICORE inline To reinterpreted(From from) {
  To to;
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// The scalar pipe has no bf16.
template <class T>
AICORE inline Held<T> from_bits(Bits<T> bits) {
  if constexpr (std::is_same_v<T, bf16>) {
    return reinterpreted<float>(static_cast<std::uint32_t>(bits) << 16);
  } else if constexpr (kIsFloat<T>) {
    return static_cast<float>(reinterpreted<T>(bits));
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
AICORE inline Bits<T> to_bits(Held<T> value) {
  if constexpr (std::is_same_v<T, bf16>) {
    const auto bits = reinterpreted<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return static_cast<i16>((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  } else {
    return reinterpreted<Bits<T>>(static_cast<T>(value));
  }
}

template <class T>
AICORE inline float rounded(float value) {
  return from_bits<T>(to_bits<T>(value));
}

template <class T>
AICORE inline std::uint64_t as_unsigned(T x) {
  return static_cast<std::make_unsigned_t<Bits<T>>>(x);
}

// Their callers cut the results to size.
AICORE inline i64 plus(std::uint64_t a, std::uint64_t b) { return static_cast<i64>(a + b); }
AICORE inline i64 minus(std::uint64_t a, std::uint64_t b) { return static_cast<i64>(a - b); }
AICORE inline i64 times(std::uint64_t a, std::uint64_t b) { return static_cast<i64>(a * b); }
AICORE inline i64 divide(i64 a, i64 b) { return b == 0 ? a : b == -1 ? minus(0, a) : a / b; }
AICORE inline i64 modulo(i64 a, i64 b) { return minus(a, times(divide(a, b), b)); }
AICORE inline std::uint64_t divide_unsigned(std::uint64_t a, std::uint64_t b) { return b == 0 ? a : a / b; }
AICORE inline std::uint64_t modulo_unsigned(std::uint64_t a, std::uint64_t b) { return b == 0 ? 0 : a % b; }
AICORE inline std::uint64_t shift_left(std::uint64_t a, std::uint64_t b) { return b < 64 ? a << b : 0; }
AICORE inline std::uint64_t shift_right_unsigned(std::uint64_t a, std::uint64_t b) { return b < 64 ? a >> b : 0; }
AICORE inline i64 shift_right(i64 a, std::uint64_t b) { return a >> (b < 64 ? b : 63); }

// It rounds down, and is 0 unless the divisor is positive.
AICORE inline Index quotient(Index a, Index b) { return b <= 0 ? 0 : a / b - (a % b < 0); }

// NaN stays, as on the vector pipe.
template <class T>
AICORE inline T larger(T a, T b) {
  return a < b || (kIsFloat<T> && !(a >= b) && a == a) ? b : a;  // NOLINT(misc-redundant-expression): a test for NaN
}
template <class T>
AICORE inline T smaller(T a, T b) {
  return a > b || (kIsFloat<T> && !(a <= b) && a == a) ? b : a;  // NOLINT(misc-redundant-expression): a test for NaN
}

AICORE inline float magnitude(float x) { return reinterpreted<float>(reinterpreted<std::uint32_t>(x) & 0x7fffffff); }

// Exactly, by long division, with the sign of `a`.
AICORE inline float float_modulo(float a, float b) {
  float rest = magnitude(a), step = magnitude(b);
  if (!(step > 0 && rest < __builtin_inff())) return __builtin_nanf("");
  while (2 * step <= rest) step *= 2;
  while (rest >= magnitude(b)) {
    if (rest >= step) rest -= step;
    step /= 2;
  }
  return reinterpreted<i32>(a) < 0 ? -rest : rest;
}

}  // namespace tegula::npu::triton
