#include "cuda/instructions.cuh"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

namespace tegula::cuda {
namespace {

using emulator::Operands;
using Half = std::uint16_t;

Word bf16_bits(float value) {
  const Word bits = __float_as_uint(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

Word f16_bits(float value) {
  const Word sign = __float_as_uint(value) >> 16 & 0x8000;
  const float size = std::fabs(value);
  if (std::isnan(value)) return 0x7fff;
  if (size >= 65520) return sign | 0x7c00;
  const int exponent = std::ilogb(std::max(size, 0x1p-14f));
  return sign | (((exponent + 14) << 10) + static_cast<Word>(std::nearbyint(std::ldexp(size, 10 - exponent))));
}

float f16_value(Word bits) {
  const Word magnitude = (bits & 0x7fff) << 13;
  const float size = (bits & 0x7c00) == 0x7c00 ? __uint_as_float(magnitude | 0x7f800000)
                     : (bits & 0x7c00) == 0    ? static_cast<float>(bits & 0x3ff) * 0x1p-24f
                                               : __uint_as_float(magnitude + (112 << 23));
  return (bits & 0x8000) != 0 ? -size : size;
}

float flushed(float x) { return std::fabs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0f, x) : x; }

// A tensor core keeps two more bits than the largest term has, and cuts off the rest of each term and of the sum.
float truncated_sum(const std::array<float, 17>& terms) {
  float largest = 0;
  float plain = 0;
  for (const float term : terms) {
    largest = std::max(largest, std::fabs(term));
    plain += term;
  }
  if (largest == 0 || !std::isfinite(plain)) return plain;
  const double unit = __uint_as_float(__float_as_uint(largest) & 0x7f800000) * 0x1p-25;
  const double scale = 1 / unit;
  Index units = 0;
  for (const float term : terms) units += static_cast<Index>(term * scale);
  const double sum = static_cast<double>(units) * unit;
  const auto rounded = static_cast<float>(sum);
  return std::fabs(rounded) > std::fabs(sum) ? __uint_as_float(__float_as_uint(rounded) - 1) : rounded;
}

template <class Lane>
Lane& lane_of(const Operands& lanes, int lane) {
  return *static_cast<Lane*>(lanes[lane]);
}

template <bool Transposed>
Words<4> load_four(const void* row) {
  struct Lane {
    Vector<Half, 8> row;
    Words<4> result;
  } own{*static_cast<const Vector<Half, 8>*>(row), {}};
  emulator::meet_warp(&own, [](const Operands& lanes) {
    const auto at = [&](int matrix, int r, int c) -> Word {
      return Transposed ? lane_of<Lane>(lanes, 8 * matrix + c).row[r] : lane_of<Lane>(lanes, 8 * matrix + r).row[c];
    };
    for (int lane = 0; lane < kWarp; ++lane) {
      for (int m = 0; m < 4; ++m) {
        lane_of<Lane>(lanes, lane).result[m] = at(m, lane / 4, lane % 4 * 2) | at(m, lane / 4, lane % 4 * 2 + 1) << 16;
      }
    }
  });
  return own.result;
}

// A copy lands only when its thread waits, so a missing wait shows.
std::array<std::vector<std::pair<Words<4>*, Words<4>>>, 1024> copies_in_flight;

}  // namespace

void __syncwarp() {  // NOLINT(bugprone-reserved-identifier)
  emulator::meet_warp(nullptr, [](const Operands& /*lanes*/) {});
}

Word pack_bf16(float first, float second) { return bf16_bits(first) | bf16_bits(second) << 16; }
Word pack_f16(float first, float second) { return f16_bits(first) | f16_bits(second) << 16; }
Pair unpack_f16(Word pair) { return {f16_value(pair), f16_value(pair >> 16)}; }
Word max_halves(Word a, Word b) { return std::max(a & 0xffff, b & 0xffff) | std::max(a >> 16, b >> 16) << 16; }
float reciprocal(float x) { return flushed(1 / flushed(x)); }
float power_of_two(float x) { return flushed(std::exp2(x)); }

float from_lane(float value, int lane) {
  struct Lane {
    float given;
    int source;
    float result;
  } own{value, lane & (kWarp - 1), 0};
  emulator::meet_warp(&own, [](const Operands& lanes) {
    for (int index = 0; index < kWarp; ++index) {
      Lane& each = lane_of<Lane>(lanes, index);
      each.result = lane_of<Lane>(lanes, each.source).given;
    }
  });
  return own.result;
}

void copy_async(void* shared, const void* global, bool is_real) {
  auto* target = static_cast<Words<4>*>(shared);
  target->fill(~0u);
  copies_in_flight[threadIdx.x].emplace_back(target, is_real ? *static_cast<const Words<4>*>(global) : Words<4>{});
}

void await_copies() {
  for (const auto& [target, words] : copies_in_flight[threadIdx.x]) *target = words;
  copies_in_flight[threadIdx.x].clear();
}

Words<4> load_matrices(const void* row) { return load_four<false>(row); }
Words<4> load_transposed_matrices(const void* row) { return load_four<true>(row); }

void mma(Floats<4>& c, const Words<4>& a, Word b_left, Word b_right) {
  struct Lane {
    Floats<4>& c;
    std::array<Pair, 4> a;
    std::array<Pair, 2> b;
  } own{c,
        {unpack_f16(a[0]), unpack_f16(a[1]), unpack_f16(a[2]), unpack_f16(a[3])},
        {unpack_f16(b_left), unpack_f16(b_right)}};
  emulator::meet_warp(&own, [](const Operands& lanes) {
    for (int row = 0; row < 16; ++row) {
      for (int col = 0; col < 8; ++col) {
        float& result = lane_of<Lane>(lanes, row % 8 * 4 + col / 2).c[row / 8 * 2 + col % 2];
        std::array<float, 17> terms{result};
        for (int pair = 0; pair < 8; ++pair) {
          const Pair& left = lane_of<Lane>(lanes, row % 8 * 4 + pair % 4).a[pair / 4 * 2 + row / 8];
          const Pair& right = lane_of<Lane>(lanes, col * 4 + pair % 4).b[pair / 4];
          terms[2 * pair + 1] = left[0] * right[0];
          terms[2 * pair + 2] = left[1] * right[1];
        }
        result = truncated_sum(terms);
      }
    }
  });
}

}  // namespace tegula::cuda
