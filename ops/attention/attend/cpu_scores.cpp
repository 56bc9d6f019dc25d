#include "attention/attend/cpu_scores.h"

#include <algorithm>

#include "attention/attend/cpu_methods.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

void load_booleans(const Tile& bias, const MatrixView& mask) {
  for (Index row = 0; row < mask.rows; ++row) {
    const auto* bytes = static_cast<const std::int8_t*>(mask.at(row, 0));
    Index col = 0;
    for (; mask.col_stride == 1 && col + kLanes <= mask.cols; col += kLanes) {
      simd::store(bias[row] + col, simd::load_i8(bytes + col) == 0 ? simd::broadcast(kHidden) : F32{});
    }
    for (; col < mask.cols; ++col) bias[row][col] = bytes[col * mask.col_stride] == 0 ? kHidden : 0;
  }
}

template <class Function>
TEGULA_INLINE void for_each_vector(const Tile tile, Function function) {
  for (Index row = 0; row < tile.rows; ++row) {
    for (Index col = 0; col < tile.cols; col += kLanes) {
      simd::store(tile[row] + col, function(simd::load(tile[row] + col), row, col));
    }
  }
}

}  // namespace

Bias fill_bias(const Tile& bias, const Group& group, Range rows, Range keys) {
  const AttentionParams& params = group.params();
  const Range open = group.keys_of_all(rows);
  if (!params.mask && !params.alibi_slopes && open.begin <= keys.begin && keys.end <= open.end) return Bias::none;

  const bool has_mask = static_cast<bool>(params.mask);
  if (has_mask) {
    for_each_run(group.mask(), rows, bias, [&](const MatrixView& mask, const Tile& part) {
      (is_float(mask.dtype) ? tile::load : load_booleans)(part, mask.col_range(keys));
    });
  }
  simd::I32 is_seen{};
  for (Index row = rows.begin; row < rows.end; ++row) {
    const auto within_keys = [&](Index key) {
      return static_cast<float>(std::clamp(key, keys.begin, keys.end) - keys.begin);
    };
    const Range window = group.keys_of_any({row, row + 1});
    const float begin = within_keys(window.begin);
    const float end = within_keys(window.end);
    const auto place = static_cast<float>(group.place_of(row) - keys.begin);
    const float slope = params.alibi_slopes ? group.slope_of(row) : 0;
    for_each_vector({bias[row - rows.begin], 1, keys.size(), 0}, [&](F32 mask, Index, Index col) {
      const F32 key = simd::lane_numbers() + static_cast<float>(col);
      const F32 added = (has_mask ? mask : F32{}) - slope * simd::abs(key - place);
      const F32 result = ((key >= begin) & (key < end)) ? added : simd::broadcast(kHidden);
      is_seen |= result != kHidden;
      return result;
    });
  }
  return simd::sum(is_seen) != 0 ? Bias::some : Bias::hides_all;
}

void finish_scores(const Tile& products, const Tile* bias, const AttentionParams& params) {
  if (const float cap = params.softcap; cap != 0) {
    for_each_vector(products,
                    [=, factor = params.scale / cap](F32 x, Index, Index) { return cap * simd::tanh(x * factor); });
  } else {
    for_each_vector(products, [scale = params.scale](F32 x, Index, Index) { return x * scale; });
  }
  if (bias == nullptr) return;
  // A hidden key may hold NaN.
  for_each_vector(products, [bias = *bias](F32 score, Index row, Index col) {
    const F32 added = simd::load(bias[row] + col);
    return added == kHidden ? added : score + added;
  });
}

}  // namespace tegula::TEGULA_ISA
