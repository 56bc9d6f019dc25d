#include "ascend/compute/floats.h"

#include <cmath>

#include "simd/math.h"

namespace tegula::TEGULA_ISA {
namespace {

using ascend::FloatRows;
using ascend::Op;
using ascend::Rounding;
using simd::F32;
using simd::kLanes;

constexpr Index kFloatBytes = sizeof(float);

// NaN wins.
TEGULA_INLINE F32 larger(F32 a, F32 b) { return a != a ? a : simd::max(a, b); }   // NOLINT(misc-redundant-expression)
TEGULA_INLINE F32 smaller(F32 a, F32 b) { return a != a ? a : simd::min(a, b); }  // NOLINT(misc-redundant-expression)

template <class Function>
F32 lane_by_lane(F32 a, F32 b, Function function) {
  for (int lane = 0; lane < kLanes; ++lane) a[lane] = function(a[lane], b[lane]);
  return a;
}

// With the divisor's sign.
float floored_remainder(float a, float b) {
  const float rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <Op Operation>
TEGULA_INLINE F32 apply(F32 a, F32 b, F32 c) {
  switch (Operation) {
    case Op::abs: return simd::abs(a);
    case Op::neg: return -a;
    case Op::relu: return larger(a, F32{});
    case Op::exp: return simd::exp(a);
    case Op::log: return simd::log(a);
    case Op::sqrt: return simd::sqrt(a);
    case Op::rsqrt: return 1.0f / simd::sqrt(a);
    case Op::reciprocal: return 1.0f / a;
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return a / b;
    case Op::max: return larger(a, b);
    case Op::min: return smaller(a, b);
    case Op::fmod: return lane_by_lane(a, b, fmodf);
    case Op::rem: return lane_by_lane(a, b, floored_remainder);
    case Op::pow: return lane_by_lane(a, b, powf);
    case Op::prelu: return a > 0.0f ? a : a * b;
    case Op::exp_sub: return simd::exp(a - b);
    case Op::relu_sub: return larger(a - b, F32{});
    case Op::add_add: return a + b + c;
    case Op::sub_add: return a - b + c;
    case Op::mul_add: return simd::fma(a, b, c);
    case Op::relu_mul_add: return larger(simd::fma(a, b, c), F32{});
    default: return a;
  }
}

template <Op Operation>
void map_rows(FloatRows to, const std::array<FloatRows, 3>& operands, Index rows, Index cols) {
  constexpr int kOperands = Operation < Op::add ? 1 : Operation < Op::add_add ? 2 : 3;
  const std::array<FloatRows, 3> from = operands;
  for (Index row = 0; row < rows; ++row) {
    const auto result = [&](Index col, auto load) {
      std::array<F32, 3> x{};
      TEGULA_UNROLL for (int each = 0; each < kOperands; ++each) {
        x[each] = load(from[each].data + row * from[each].stride + col * (from[each].is_splat ? 0 : kFloatBytes));
      }
      return apply<Operation>(x[0], x[1], x[2]);
    };
    std::byte* line = to.data + row * to.stride;
    Index col = 0;
    for (; col + kLanes <= cols; col += kLanes) simd::store(line + col * kFloatBytes, result(col, simd::load<F32>));
    if (const Index rest = cols - col; rest > 0) {
      const F32 last = result(col, [&](const void* place) { return simd::load_first(place, rest); });
      simd::store_first(line + col * kFloatBytes, last, rest);
    }
  }
}

void map(Op op, FloatRows to, const std::array<FloatRows, 3>& from, Index rows, Index cols) {
  [&]<int... Number>(std::integer_sequence<int, Number...>) {
    static constexpr std::array kRoutines = {map_rows<static_cast<Op>(Number)>...};
    kRoutines[static_cast<int>(op)](to, from, rows, cols);
  }(std::make_integer_sequence<int, static_cast<int>(Op::eq)>{});
}

template <Op Operation>
void reduce_rows(const ascend::Grid<float>& to, FloatRows from, Index cols, float identity) {
  for (Index row = 0; row < to.rows; ++row) {
    const std::byte* line = from.data + row * from.stride;
    F32 total = simd::broadcast(identity);
    Index col = 0;
    for (; col + kLanes <= cols; col += kLanes)
      total = apply<Operation>(total, simd::load(line + col * kFloatBytes), F32{});
    const F32 last = apply<Operation>(total, simd::load_first(line + col * kFloatBytes, cols - col), F32{});
    total = simd::lane_numbers() < static_cast<float>(cols - col) ? last : total;
    // Neighbours in pairs, until one lane holds them all.
    for (int count = kLanes; count > 1; count /= 2) {
      total = apply<Operation>(simd::shuffle<simd::unzipped<0>>(total, total),
                               simd::shuffle<simd::unzipped<1>>(total, total), F32{});
    }
    to.data[row * to.stride] = total[0];
  }
}

void reduce(Op op, const ascend::Grid<float>& to, FloatRows from, Index cols) {
  switch (op) {
    case Op::add: return reduce_rows<Op::add>(to, from, cols, 0);
    case Op::mul: return reduce_rows<Op::mul>(to, from, cols, 1);
    case Op::max: return reduce_rows<Op::max>(to, from, cols, -HUGE_VALF);
    default: return reduce_rows<Op::min>(to, from, cols, HUGE_VALF);
  }
}

// The magnitude of x / unit, rounded to an integer. The unit is a power of two.
TEGULA_INLINE F32 rounded_magnitude(F32 x, F32 unit, Rounding rounding) {
  const auto nearest_to = [](F32 value) { return value < 0x1p23f ? (value + 0x1p23f) - 0x1p23f : value; };
  const F32 size = simd::abs(x) / unit;
  const F32 nearest = nearest_to(size);
  const F32 down = nearest > size ? nearest - 1.0f : nearest;
  const F32 up = nearest < size ? nearest + 1.0f : nearest;
  switch (rounding) {
    case Rounding::away: return size - down >= 0.5f ? up : down;
    case Rounding::floor: return x < 0.0f ? up : down;
    case Rounding::ceil: return x < 0.0f ? down : up;
    case Rounding::truncate: return down;
    case Rounding::odd: return nearest_to(down * 0.5f) == down * 0.5f ? up : down;
    default: return nearest;
  }
}

TEGULA_INLINE F32 round_to(const ascend::Precision& format, F32 x, Rounding rounding) {
  const auto power = simd::bits_as<F32>(simd::bits_as<simd::U32>(x) & 0x7f800000);
  const F32 unit = simd::max(power, simd::broadcast(format.smallest_normal)) / (1.0f * (1 << format.fraction_bits));
  const F32 size = rounded_magnitude(x, unit, rounding) * unit;
  // A mode that rounds towards zero never reaches infinity.
  const simd::I32 is_inward = rounding == Rounding::floor  ? x > 0.0f
                              : rounding == Rounding::ceil ? x < 0.0f
                                                           : simd::I32{} - (rounding >= Rounding::truncate);
  const F32 limited = is_inward ? simd::min(size, simd::broadcast(format.largest)) : size;
  return power < HUGE_VALF ? simd::with_sign_of(x, limited) : x;
}

void round(const ascend::Grid<float>& grid, Rounding rounding, const ascend::Precision* format) {
  for (Index row = 0; row < grid.rows; ++row) {
    for (Index col = 0; col < grid.cols; col += kLanes) {
      float* place = grid.data + row * grid.stride + col;
      const F32 x = simd::load(place);
      simd::store(place, format != nullptr
                             ? round_to(*format, x, rounding)
                             : simd::with_sign_of(x, simd::abs(rounded_magnitude(x, simd::broadcast(1), rounding))));
    }
  }
}

// The CPU's prefetcher needs a run-up in each page, so a copy of a few pages from memory is twice as fast when it works
// on all of them at once.
void copy(std::byte* to, const std::byte* from, Index bytes) {
  constexpr Index kStreams = 4, kLongestStream = 4096, kShortestStream = 1024;
  const bool are_apart = to + bytes <= from || from + bytes <= to;
  while (are_apart && bytes >= kStreams * kShortestStream) {
    const Index length = std::min(kLongestStream, bytes / kStreams / kCacheLine * kCacheLine);
    for (Index at = 0; at < length; at += Index{sizeof(F32)}) {
      std::array<F32, kStreams> parts;
      TEGULA_UNROLL for (Index each = 0; each < kStreams; ++each) parts[each] =
          simd::load<F32>(from + each * length + at);
      TEGULA_UNROLL for (Index each = 0; each < kStreams; ++each) simd::store(to + each * length + at, parts[each]);
    }
    to += kStreams * length, from += kStreams * length, bytes -= kStreams * length;
  }
  std::memmove(to, from, bytes);
}

}  // namespace

constinit const ascend::FloatRoutines float_routines = {map, reduce, round, copy};

}  // namespace tegula::TEGULA_ISA
