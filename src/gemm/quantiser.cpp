// Chooses the codes, scales and zeros of a weight. Each lane works on a column of its own and nothing is fused, so
// every instruction set gives the same bits.

#include <array>
#include <cstring>
#include <limits>

#include "gemm/codes.h"
#include "gemm/packers.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

using gemm::CodeLayout;
using simd::bits_as;
using simd::broadcast;
using simd::F32;
using simd::I32;
using simd::kLanes;
using simd::U32;

constexpr float kLargestFloat = std::numeric_limits<float>::max();

// NaN gives `low`.
F32 clamp(F32 x, float low, float high) { return simd::min(simd::max(x, broadcast(low)), broadcast(high)); }
F32 ratio_or_zero(F32 x, F32 y) { return y > 0 ? x / y : F32{}; }

// Rounds to 16 bits, such that the scale times any code up to `largest_code` is finite.
F32 round_scale(F32 scale, float largest_code) {
  const F32 most = scale_of(bits_as<U32>(broadcast(kLargestFloat / largest_code)));
  return scale_of(bits_as<U32>(simd::min(scale, most)) + 0x80);
}

// One group of a vector of columns.
struct Group {
  Tile values;
  F32 lowest{}, highest{};  // 0 is always between them
  bool is_finite = true;

  explicit Group(const Tile& values) : values(values) {
    F32 probe{};
    for (Index k = 0; k < values.rows; ++k) {
      lowest = simd::min(at(k), lowest);
      highest = simd::max(at(k), highest);
      probe += at(k) * 0;
    }
    is_finite = simd::sum(probe) == 0;
  }

  F32 at(Index k) const { return simd::load(values[k]); }
  F32 peak() const { return simd::max(-lowest, highest); }
};

void encode_int8(std::byte* header, std::byte* codes, const Group& group) {
  const F32 scale = round_scale(group.peak() / 127, 127);
  simd::store(header, scale);
  for (Index k = 0; k < group.values.rows; ++k) {
    const F32 code = simd::round(clamp(ratio_or_zero(group.at(k), scale), -127, 127));
    simd::store_i8(codes + k * CodeLayout::kWidth, __builtin_convertvector(code, I32));
  }
}

struct Grid {
  F32 scale, zero;
};

F32 nearest_code(F32 x, F32 inverse_scale, F32 zero) { return simd::round(clamp(x * inverse_scale + zero, 0, 15)); }

// Tries grids whose ends fall short of the extremes by parts of a step. Each assigns the codes, to which the zero and
// the scale are then fitted by least squares. A search five times as long would lower the error by another 0.5%.
Grid fit_grid(const Group& group) {
  constexpr std::array kShortfalls = {0.0f, 0.4f, 0.8f};
  const auto count = static_cast<float>(group.values.rows);
  F32 sum_x{};
  for (Index k = 0; k < group.values.rows; ++k) sum_x += group.at(k);

  Grid best{};
  F32 best_gain{};
  for (const float below : kShortfalls) {
    for (const float above : kShortfalls) {
      const F32 inverse_scale = ratio_or_zero(broadcast(15 + below + above), group.highest - group.lowest);
      const F32 trial_zero = -group.lowest * inverse_scale - below;
      F32 sum_c{}, sum_cc{}, sum_cx{};
      for (Index k = 0; k < group.values.rows; ++k) {
        const F32 code = nearest_code(group.at(k), inverse_scale, trial_zero);
        sum_c += code;
        sum_cc += code * code;
        sum_cx += code * group.at(k);
      }
      const F32 slope = ratio_or_zero(count * sum_cx - sum_c * sum_x, count * sum_cc - sum_c * sum_c);
      const F32 free_zero = slope > 0 ? (sum_c - sum_x / slope) / count : trial_zero;
      const F32 zero = simd::round(clamp(16 * free_zero, 0, 255)) / 16;
      const F32 overlap = sum_cx - zero * sum_x;
      const F32 scale = ratio_or_zero(overlap, sum_cc - zero * (2 * sum_c - count * zero));
      // The squared error is the values' own sum of squares less this.
      const F32 gain = scale > 0 ? scale * overlap : F32{};
      best = {gain > best_gain ? scale : best.scale, gain > best_gain ? zero : best.zero};
      best_gain = simd::max(gain, best_gain);
    }
  }
  return best;
}

void encode_int4(std::byte* header, std::byte* codes, Group group) {
  // With a peak of 1, no sum overflows or vanishes.
  const F32 peak = group.peak();
  for (Index k = 0; k < group.values.rows; ++k) simd::store(group.values[k], ratio_or_zero(group.at(k), peak));
  group.lowest = ratio_or_zero(group.lowest, peak);
  group.highest = ratio_or_zero(group.highest, peak);

  const Grid grid = fit_grid(group);
  const F32 scale = round_scale(grid.scale * peak, 16);
  simd::store(header, bits_as<U32>(scale) | bits_as<U32>(__builtin_convertvector(16 * grid.zero, I32)));
  const F32 inverse_scale = ratio_or_zero(peak, scale);
  for (Index k = 0; k < group.values.rows; ++k) {
    const I32 code = __builtin_convertvector(nearest_code(group.at(k), inverse_scale, grid.zero), I32);
    std::byte* word = codes + k / CodeLayout::kStep * Int4Codes::kStepBytes;
    simd::store(word, simd::load<U32>(word) | bits_as<U32>(code) << static_cast<int>(4 * (k % CodeLayout::kStep)));
  }
}

}  // namespace

bool quantise_panel(void* panel, const CodeLayout& layout, const MatrixView& b) {
  std::memset(panel, 0, layout.panel_bytes);
  Scratch scratch;
  const Tile values = Tile::zeros(scratch, b.rows, CodeLayout::kWidth);
  load_tile(values, b);
  for (Index number = 0; number < layout.groups; ++number) {
    std::byte* header = static_cast<std::byte*>(panel) + number * layout.group_bytes;
    std::byte* codes = header + CodeLayout::kHeaderBytes;
    for (Index col = 0; col < b.cols; col += kLanes) {
      const Group group(values.row_range(layout.group(number)).col_range({col, col + kLanes}));
      if (!group.is_finite) return false;
      if (layout.dtype == DType::i4) {
        encode_int4(header + 4 * col, codes + 4 * col, group);
      } else {
        encode_int8(header + 4 * col, codes + col, group);
      }
    }
  }
  return true;
}

}  // namespace tegula::TEGULA_ISA
