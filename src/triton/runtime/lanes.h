#pragma once

// The values of generated code: a plain scalar, or a vector of W of them. Each function takes either.
// A truth value is an i32 of 0 or -1, a pointer is an i64, and a float narrower than f32 is its bits.

#include <type_traits>
#include <utility>

#include "simd/vector.h"

namespace tegula::TEGULA_ISA::triton {

using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using f32 = float;
using f64 = double;

template <class T, int W>
struct VectorOf {
  typedef T Type __attribute__((vector_size(W * sizeof(T))));  // NOLINT(modernize-use-using): GCC would drop the size
};
template <class T>
struct VectorOf<T, 1> {
  using Type = T;
};
template <class T, int W>
using V = typename VectorOf<T, W>::Type;

template <class X>
TEGULA_INLINE auto lane(X x, [[maybe_unused]] int index) {
  if constexpr (std::is_arithmetic_v<X>) {
    return x;
  } else {
    return x[index];
  }
}

template <class X>
using Element = decltype(lane(X{}, 0));
template <class X>
inline constexpr int kWidth = sizeof(X) / sizeof(Element<X>);  // NOLINT(bugprone-sizeof-expression): 1 for a scalar
template <class T, class X>
using Like = V<T, kWidth<X>>;
template <int Bytes>
using Integer =
    std::conditional_t<Bytes == 1, i8, std::conditional_t<Bytes == 2, i16, std::conditional_t<Bytes == 4, i32, i64>>>;

// The vector of function(0), function(1), ...
template <class T, int W, class Function>
TEGULA_INLINE V<T, W> tabulate(Function function) {
  V<T, W> result{};
  if constexpr (W == 1) {
    result = function(0);
  } else {
    for (int index = 0; index < W; ++index) result[index] = function(index);
  }
  return result;
}

template <class T, class X>
TEGULA_INLINE Like<T, X> bits(X x) {
  return __builtin_bit_cast(Like<T, X>, x);
}

template <int W, class T>
TEGULA_INLINE V<T, W> spread(T x) {
  return bits<T>(static_cast<V<Integer<sizeof(T)>, W>>(V<Integer<sizeof(T)>, W>{} + bits<Integer<sizeof(T)>>(x)));
}

template <int W>
TEGULA_INLINE V<i32, W> count_from(i32 first) {
  return [first]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return V<i32, W>{Lane...} + first;
  }(std::make_integer_sequence<int, W>{});
}

// As static_cast. GCC has vector instructions only between neighbouring sizes, and between floats and i32.
template <class T, class X>
TEGULA_INLINE Like<T, X> convert(X x) {
  using From = Element<X>;
  constexpr bool kIsMixed = std::is_integral_v<T> != std::is_integral_v<From>;
  constexpr bool kIsSmall = sizeof(T) < 4 || sizeof(From) < 4;
  if constexpr (kWidth<X> == 1) {
    return static_cast<T>(x);
  } else if constexpr (kIsSmall && (kIsMixed || sizeof(T) == 8 || sizeof(From) == 8)) {
    return convert<T>(convert<i32>(x));
  } else if constexpr ((sizeof(T) == 1 && sizeof(From) == 4) || (sizeof(T) == 4 && sizeof(From) == 1)) {
    return convert<T>(convert<i16>(x));
  } else {
    return __builtin_convertvector(x, Like<T, X>);
  }
}

template <class X>
TEGULA_INLINE auto as_unsigned(X x) {
  return bits<std::make_unsigned_t<Element<X>>>(x);
}

// Of the result of a comparison.
template <class X>
TEGULA_INLINE auto truth(X x) {
  if constexpr (std::is_same_v<X, bool>) {
    return -static_cast<i32>(x);
  } else {
    return convert<i32>(x);
  }
}

template <class X>
TEGULA_INLINE X choose(Like<i32, X> condition, X a, X b) {
  return convert<Integer<sizeof(Element<X>)>>(condition) != 0 ? a : b;
}

// The first lanes of x, followed by any values.
template <int W, class X>
TEGULA_INLINE V<Element<X>, W> resize(X x) {
  if constexpr (kWidth<X> == 1) {
    return spread<W>(x);
  } else if constexpr (W == 1) {
    return x[0];
  } else {
    return [x]<int... Lane>(std::integer_sequence<int, Lane...>) {
      return __builtin_shufflevector(x, x, Lane % kWidth<X>...);
    }(std::make_integer_sequence<int, W>{});
  }
}

template <int Distance, class X>
TEGULA_INLINE X swap_lanes(X x) {
  return [x]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(x, x, (Lane ^ Distance)...);
  }(std::make_integer_sequence<int, kWidth<X>>{});
}

template <int W, class T>
TEGULA_INLINE V<T, W> get(const T* from) {
  return simd::load<V<T, W>>(from);
}
template <int W, class T>
TEGULA_INLINE V<T, W> get(const T* from, Index stride) {
  return tabulate<T, W>([=](int index) { return from[index * stride]; });
}
template <class T, class X>
TEGULA_INLINE void put(T* to, X x) {
  simd::store(to, x);
}
template <class T, class X>
TEGULA_INLINE void put(T* to, Index stride, X x) {
  for (int index = 0; index < kWidth<X>; ++index) to[index * stride] = lane(x, index);
}

// Masked-off lanes are computed too, so no divisor may trap. Doubles divide 32-bit integers exactly, and in vectors.
template <class X>
TEGULA_INLINE X divide(X a, X b) {
  using T = Element<X>;
  if constexpr (kWidth<X> > 1 && sizeof(T) < 8) {
    const X divisor = b == 0 ? b + 1 : b;
    return convert<T>(convert<f64>(a) / convert<f64>(divisor));
  } else {
    return tabulate<T, kWidth<X>>([=](int index) {
      const T top = lane(a, index), bottom = lane(b, index);
      return static_cast<T>(bottom == 0                                           ? top
                            : std::is_signed_v<T> && bottom == static_cast<T>(-1) ? -top
                                                                                  : top / bottom);
    });
  }
}

template <class X>
TEGULA_INLINE X modulo(X a, X b) {
  return a - divide(a, b) * b;
}

// A shift by the width or more has no defined result, but must not upset the compiler.
template <class X>
TEGULA_INLINE X shift_left(X a, X b) {
  constexpr Element<X> kLast = 8 * sizeof(Element<X>) - 1;
  return (b & ~kLast) == 0 ? static_cast<X>(a << (b & kLast)) : X{};
}
template <class X>
TEGULA_INLINE X shift_right(X a, X b) {
  constexpr Element<X> kLast = 8 * sizeof(Element<X>) - 1;
  const X beyond = std::is_signed_v<Element<X>> ? static_cast<X>(a >> kLast) : X{};
  return (b & static_cast<Element<X>>(~kLast)) == 0 ? static_cast<X>(a >> (b & kLast)) : beyond;
}

template <class X>
TEGULA_INLINE X high_product(X a, X b) {
  using T = Element<X>;
  if constexpr (sizeof(T) < 8) {
    return convert<T>(convert<u64>(a) * convert<u64>(b) >> 8 * sizeof(T));
  } else {
    return tabulate<T, kWidth<X>>(
        [=](int index) { return static_cast<T>(static_cast<__uint128_t>(lane(a, index)) * lane(b, index) >> 64); });
  }
}

template <class X>
TEGULA_INLINE X larger(X a, X b) {
  return a > b ? a : b;
}
template <class X>
TEGULA_INLINE X smaller(X a, X b) {
  return a < b ? a : b;
}

}  // namespace tegula::TEGULA_ISA::triton
