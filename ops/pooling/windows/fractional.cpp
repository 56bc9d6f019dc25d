// Each plane has windows of its own, so planes cannot share a vector.

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/error.h"
#include "core/executor.h"
#include "core/number_text.h"
#include "core/order_key.h"
#include "core/portable.h"
#include "pooling/windows/kernel.h"
#include "tile/tile.h"

namespace tegula::portable {
namespace {

// In fp32, as in PyTorch, so that the same samples give the same windows.
Index* window_starts(Scratch& scratch, float sample, Index room, Index count) {
  auto* starts = scratch.take<Index>(count);
  const float step = count > 1 ? static_cast<float>(room) / static_cast<float>(count - 1) : 0;
  for (Index at = 0; at < count; ++at) {
    const auto start = static_cast<Index>((static_cast<float>(at) + sample) * step) - static_cast<Index>(sample * step);
    starts[at] = at + 1 == count ? room : std::min(start, room);
  }
  return starts;
}

void pool_plane(const FractionalPoolParams& params, Index plane, const std::array<float, 3>& samples) {
  const Extent extent = params.extent, kernel = params.kernel, count = params.out_extent;
  Scratch scratch;
  std::array<const Index*, 3> starts{};
  for (Index axis = 0; axis < 3; ++axis) {
    starts[axis] = window_starts(scratch, samples[axis], extent[axis] - kernel[axis], count[axis]);
  }
  const Index area = extent[1] * extent[2], width = extent[2];
  const Tile x{Tile::uninitialised(scratch, 1, extent[0] * area).data, extent[0], area, area};
  tile::load(x, params.x.select(0, plane).matrix());
  const Tile values = Tile::uninitialised(scratch, 1, count[1] * count[2]);
  auto* indices = static_cast<Index*>(params.indices.select(0, plane).data);
  auto* keys = scratch.take<OrderKey>(width);
  auto* rows = scratch.take<std::int32_t>(width);
  auto* row_starts = scratch.take<Index>(kernel[0] * kernel[1]);

  for (Index z = 0; z < count[0]; ++z) {
    for (Index y = 0; y < count[1]; ++y, indices += count[2]) {
      // First down each column, which vectorises: the largest key, and the first of the window's rows that has it.
      std::fill_n(keys, width, kNoOrderKey);
      for (std::int32_t row = 0; row < kernel[0] * kernel[1]; ++row) {
        row_starts[row] = (starts[0][z] + row / kernel[1]) * area + (starts[1][y] + row % kernel[1]) * width;
        const float* line = x.data + row_starts[row];
        for (Index col = 0; col < width; ++col) {
          const OrderKey key = order_key(line[col]), best = keys[col];
          const std::int32_t owner = rows[col];
          rows[col] = key > best ? row : owner;
          keys[col] = key > best ? key : best;
        }
      }
      // Then across, where an earlier row breaks a tie.
      const auto rank = [&](Index col) { return Index{keys[col]} * (Index{1} << 32) - rows[col]; };
      for (Index at = 0; at < count[2]; ++at) {
        Index best = starts[2][at], highest = rank(best);
        for (Index col = best + 1, end = best + kernel[2]; col < end; ++col) {
          best += (col - best) & -Index{rank(col) > highest};
          highest = std::max(highest, rank(col));
        }
        const Index index = row_starts[rows[best]] + best;
        indices[at] = index;
        values.data[y * count[2] + at] = x.data[index];
      }
    }
    tile::store(params.out.select(0, plane).select(0, z).matrix(), values);
  }
}

}  // namespace

void fractional_max_pool(const FractionalPoolParams& params) {
  const Index planes = params.x.sizes[0], rank = params.samples.sizes[1];
  Scratch scratch;
  const Tile samples = Tile::uninitialised(scratch, rank, planes);
  tile::load(samples, params.samples.matrix().transposed());
  for (Index at = 0; at < rank * planes; ++at) {
    // A half type may have rounded a sample up to 1.
    if (const float sample = samples[at % rank][at / rank]; !(sample >= 0) || sample > 1) {
      refuse(params.op, "random_samples", "in [0, 1]", number_text(sample));
    }
  }
  parallel_ranges(planes, ceil_div(kElementsWorthATask, params.x.sizes[1] * params.x.sizes[2]), [&](Range some) {
    for (Index plane = some.begin; plane < some.end; ++plane) {
      const float first = samples[0][plane], second = samples[1][plane];
      pool_plane(params, plane,
                 rank == 2 ? std::array{0.0f, second, first} : std::array{first, second, samples[2][plane]});
    }
  });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(fractional_max_pool);
