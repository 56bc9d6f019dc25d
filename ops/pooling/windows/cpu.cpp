#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "pooling/windows/sweep.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;
using Pixel = std::array<F32, kPixel / kLanes>;

float weight_at(const Taps& taps, Index index) {
  return index == taps.span.begin ? taps.first_weight : taps.other_weight;
}

// The weighted sum of the input rows behind one row of the result.
void blend_rows(float* line, const Band& band, const Taps& depth, const Taps& height) {
  const Index length = band.width * kPixel;
  bool is_first = true;
  for (Index slice = depth.span.begin; slice < depth.span.end; ++slice) {
    for (Index row = height.span.begin; row < height.span.end; ++row, is_first = false) {
      const float weight = weight_at(depth, slice) * weight_at(height, row);
      const auto add = [factor = simd::broadcast(weight)](F32 x, F32 sum) { return simd::fma(x, factor, sum); };
      if (is_first) {
        scale_row(line, length, band.row(slice, row), weight);
      } else {
        map_row(line, length, add, band.row(slice, row), line);
      }
    }
  }
}

void blend_columns(float* out, const float* line, const std::vector<Taps>& columns) {
  for (const Taps taps : columns) {
    Pixel sum;
    TEGULA_UNROLL for (Index part = 0; part < std::ssize(sum); ++part) {
      sum[part] = simd::load(line + taps.span.begin * kPixel + part * kLanes) * taps.first_weight;
    }
    for (Index col = taps.span.begin + 1; col < taps.span.end; ++col) {
      TEGULA_UNROLL for (Index part = 0; part < std::ssize(sum); ++part) {
        sum[part] =
            simd::fma(simd::load(line + col * kPixel + part * kLanes), simd::broadcast(taps.other_weight), sum[part]);
      }
    }
    TEGULA_UNROLL for (Index part = 0; part < std::ssize(sum); ++part) simd::store(out + part * kLanes, sum[part]);
    out += kPixel;
  }
}

// One row of the kernel, and the row of the input that it meets.
struct KernelRow {
  const float* input;
  const float* weights;
};

// How the taps along a row lie: in pixels, and for the weights in floats.
struct RowLayout {
  Index stride, dilation, weight_stride;
};

// `Count` pixels of the result, which stay in registers. Tap 0 of the first falls on column `origin`.
template <Index Count>
void convolve(float* out, const float* bias, std::span<const KernelRow> rows, Range taps, Index origin,
              RowLayout layout) {
  constexpr Index kParts = kPixel / kLanes;
  std::array<F32, Count * kParts> sums;
  TEGULA_UNROLL for (Index at = 0; at < Count * kParts; ++at) sums[at] = simd::load(bias + at % kParts * kLanes);
  for (const KernelRow& row : rows) {
    for (Index tap = taps.begin; tap < taps.end; ++tap) {
      const float* from = row.input + (origin + tap * layout.dilation) * kPixel;
      TEGULA_UNROLL for (Index at = 0; at < Count * kParts; ++at) {
        const Index lane = at % kParts * kLanes;
        sums[at] = simd::fma(simd::load(from + at / kParts * layout.stride * kPixel + lane),
                             simd::load(row.weights + tap * layout.weight_stride + lane), sums[at]);
      }
    }
  }
  TEGULA_UNROLL for (Index at = 0; at < Count * kParts; ++at) simd::store(out + at * kLanes, sums[at]);
}

// A row for each tap and one for the bias. The channels wrap round, so that a pixel may start at any of them.
Tile stage_weights(Scratch& scratch, const DepthwiseParams& params) {
  const Index channels = params.weight.sizes[0], taps = params.weight.sizes[1];
  const Tile weights = Tile::zeros(scratch, taps + 1, channels + kPixel);
  tile::load(weights, params.weight.matrix().transposed());
  if (params.bias) tile::load(weights.row_range({taps, taps + 1}), params.bias.matrix());
  for (Index row = 0; row <= taps; ++row) {
    for (Index col = channels; col < weights.cols; ++col) weights[row][col] = weights[row][col - channels];
  }
  return weights;
}

}  // namespace

void resample(const ResampleParams& params) {
  sweep(params.x, params.extent, params.taps, params.out, [&](float* out, const Band& band, Index z, Index y) {
    blend_rows(band.spare_row, band, params.taps[0][z], params.taps[1][y]);
    blend_columns(out, band.spare_row, params.taps[2]);
  });
}

void depthwise_conv(const DepthwiseParams& params) {
  // Where this tap of this place of the result falls in the input.
  const auto source = [&](Index axis, Index place, Index tap) {
    return place * params.stride[axis] - params.padding[axis] + tap * params.dilation[axis];
  };
  std::array<std::vector<Taps>, 3> reach;
  for (Index axis = 0; axis < 3; ++axis) {
    const auto inside = [&](Index index) { return std::clamp<Index>(index, 0, params.extent[axis]); };
    for (Index place = 0; place < params.out_extent[axis]; ++place) {
      reach[axis].push_back(
          {{inside(source(axis, place, 0)), inside(source(axis, place, params.kernel[axis] - 1) + 1)}});
    }
  }
  Scratch scratch;
  const Tile weights = stage_weights(scratch, params);
  const Index width = params.out_extent[2], all_taps = params.kernel[2];
  const RowLayout layout{params.stride[2], params.dilation[2], weights.stride};
  // For each place along a row of the result, the taps that fall inside the input.
  auto* taps = scratch.take<Range>(width);
  Range inner;  // the places at which all do
  for (Index place = 0; place < width; ++place) {
    const auto first_from = [&](Index index) {
      return std::min(all_taps, ceil_div(std::max<Index>(index - source(2, place, 0), 0), layout.dilation));
    };
    taps[place] = {first_from(0), first_from(params.extent[2])};
    if (taps[place].size() == all_taps) inner = {inner.size() > 0 ? inner.begin : place, place + 1};
  }
  // Eight sums cover the latency of a multiply-add.
  constexpr Index kTogether = 8 * kLanes / kPixel;

  sweep(params.x, params.extent, reach, params.out, [&](float* out, const Band& band, Index z, Index y) {
    const Index channel = band.first_plane % params.weight.sizes[0];
    Scratch for_row;
    auto* rows = for_row.take<KernelRow>(params.kernel[0] * params.kernel[1]);
    std::size_t count = 0;
    for (Index deep = 0; deep < params.kernel[0]; ++deep) {
      for (Index down = 0; down < params.kernel[1]; ++down) {
        const Index slice = source(0, z, deep), row = source(1, y, down);
        if (slice < 0 || slice >= params.extent[0] || row < 0 || row >= params.extent[1]) continue;
        rows[count++] = {band.row(slice, row), weights[(deep * params.kernel[1] + down) * all_taps] + channel};
      }
    }
    const float* bias = weights[weights.rows - 1] + channel;
    for (Index place = 0; place < width;) {
      const bool is_inner = inner.size() >= kTogether && place >= inner.begin && place < inner.end;
      // The last group steps back over pixels that are done, which is faster than going on one at a time.
      if (is_inner) place = std::min(place, inner.end - kTogether);
      (is_inner ? convolve<kTogether> : convolve<1>)(out + place * kPixel, bias, {rows, count}, taps[place],
                                                     source(2, place, 0), layout);
      place += is_inner ? kTogether : 1;
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(resample);
TEGULA_CPU_KERNEL(depthwise_conv);
