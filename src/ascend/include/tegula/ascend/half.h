#pragma once

// `half` and `bfloat16_t`. Scalar arithmetic on them is done in float. They are classes because not every host compiler
// has such types.

#include <cstdint>
#include <limits>
#include <type_traits>

namespace tegula::ascend {

template <int Fraction>
class Float16 {
 public:
  Float16() = default;

  // NOLINTNEXTLINE(modernize-use-constraints): kernels are C++17
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number> || std::is_enum_v<Number>, int> = 0>
  constexpr Float16(Number value) : bits_(encode(static_cast<double>(value))) {}

  template <int Other>
  constexpr explicit Float16(Float16<Other> value) : Float16(static_cast<float>(value)) {}

  // GCC instruments no trivial copy into or out of a call. These templates take its place, and the type stays trivial.
  explicit Float16(const Float16&) = default;
  Float16& operator=(const Float16&) = default;
  template <int = 0>
  constexpr Float16(const Float16& other) : bits_(other.bits_) {}
  template <int = 0>
  constexpr Float16(Float16& other) : bits_(other.bits_) {}
  template <int = 0>
  constexpr Float16& operator=(Float16&& other) {
    bits_ = other.bits_;
    return *this;
  }

  // A built-in type may be volatile, as scalars in global memory often are.
  template <int = 0>
  Float16(const volatile Float16& other) : bits_(other.bits_) {}
  template <int = 0>
  void operator=(Float16 other) volatile {
    bits_ = other.bits_;
  }
  operator float() const volatile { return from_bits(bits_); }

  static constexpr Float16 from_bits(std::uint16_t bits) {
    Float16 value(0);
    value.bits_ = bits;
    return value;
  }

  constexpr operator float() const {
    const std::uint32_t bits = bits_;
    if constexpr (Fraction == 7) return __builtin_bit_cast(float, bits << 16);
    const std::uint32_t widened = (bits & 0x7fff) << 13;
    const float magnitude = (bits & 0x7fff) >= kInfinity ? __builtin_bit_cast(float, widened | 0x7f800000)
                                                         : __builtin_bit_cast(float, widened) * 0x1p112f;
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }

  constexpr Float16 operator-() const { return from_bits(bits_ ^ 0x8000); }
  constexpr Float16& operator+=(float other) { return *this = static_cast<float>(*this) + other; }
  constexpr Float16& operator-=(float other) { return *this = static_cast<float>(*this) - other; }
  constexpr Float16& operator*=(float other) { return *this = static_cast<float>(*this) * other; }
  constexpr Float16& operator/=(float other) { return *this = static_cast<float>(*this) / other; }

  static constexpr std::uint16_t kInfinity = 0x7fff >> Fraction << Fraction;

 private:
  // To nearest even.
  static constexpr std::uint16_t encode(double value) {
    const auto bits = __builtin_bit_cast(std::uint64_t, value);
    const auto sign = static_cast<std::uint16_t>(bits >> 48 & 0x8000);
    if (bits << 1 > 0xffeULL << 52) return sign | kInfinity | 1 << (Fraction - 1);
    const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023 + (kInfinity >> (Fraction + 1));
    const int dropped = 52 - Fraction + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 53) return sign;
    const std::uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
    const std::uint64_t kept = (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    const std::uint64_t magnitude = kept + (static_cast<std::uint64_t>(exponent < 1 ? 0 : exponent - 1) << Fraction);
    return sign | (magnitude < kInfinity ? magnitude : kInfinity);
  }

  std::uint16_t bits_;
};

}  // namespace tegula::ascend

using half = tegula::ascend::Float16<10>;
using bfloat16_t = tegula::ascend::Float16<7>;
using float16_t = half;
using float32_t = float;

template <int Fraction>
struct std::numeric_limits<tegula::ascend::Float16<Fraction>> {
  using Number = tegula::ascend::Float16<Fraction>;
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false, has_infinity = true;
  static constexpr int digits = Fraction + 1;
  static constexpr Number min() { return Number::from_bits(1 << Fraction); }
  static constexpr Number max() { return Number::from_bits(Number::kInfinity - 1); }
  static constexpr Number lowest() { return -max(); }
  static constexpr Number epsilon() { return 1.0 / (1 << Fraction); }
  static constexpr Number infinity() { return Number::from_bits(Number::kInfinity); }
  static constexpr Number quiet_NaN() { return Number::from_bits(0x7fff); }
};
