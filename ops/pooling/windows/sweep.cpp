#include "pooling/windows/sweep.h"

#include <algorithm>

#include "core/executor.h"

namespace tegula {

void sweep(const TensorView& x, const Extent& extent, const std::array<std::vector<Taps>, 3>& taps,
           const TensorView& out, FunctionRef<void(float*, const Band&, Index, Index)> compute) {
  const Index planes = x.sizes[0], groups = ceil_div(planes, kPixel), width = extent[2];
  const Index out_height = std::ssize(taps[1]), out_width = std::ssize(taps[2]);
  Index slices = 1;
  for (const Taps& each : taps[0]) slices = std::max(slices, each.span.size());

  // A band's input and result together stay in the second-level cache.
  constexpr Index kPixels = 4096;
  const Index pixels_per_row = ceil_div(slices * extent[1] * width, out_height) + out_width;
  const Index bands =
      std::min(out_height, std::max(ceil_div(out_height * pixels_per_row, kPixels), ceil_div(thread_count(), groups)));
  const Index work_per_band = kPixel * pixels_per_row * std::ssize(taps[0]) * (out_height / bands);
  parallel_ranges(groups * bands, ceil_div(kElementsWorthATask, work_per_band), [&](Range tasks) {
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index first = task / bands * kPixel, lanes = std::min(kPixel, planes - first);
      const Range results = share(out_height, bands, task % bands);
      const Range rows{taps[1][results.begin].span.begin, taps[1][results.end - 1].span.end};
      Scratch scratch;
      const auto allocate = lanes < kPixel ? Tile::zeros : Tile::uninitialised;
      const Band band{allocate(scratch, slices * rows.size() * width, kPixel),
                      slices,
                      width,
                      rows,
                      first,
                      scratch.take<float>(width * kPixel)};
      const Tile staged = Tile::uninitialised(scratch, results.size() * out_width, kPixel);

      for (Index z = 0, loaded = 0; z < std::ssize(taps[0]); ++z) {
        for (loaded = std::max(loaded, taps[0][z].span.begin); loaded < taps[0][z].span.end; ++loaded) {
          const MatrixView from =
              x.select(1, loaded).matrix().block(first, rows.begin * width, lanes, rows.size() * width);
          tile::load({band.row(loaded, rows.begin), from.cols, kPixel, kPixel}, from.transposed());
        }
        for (Index y = results.begin; y < results.end; ++y)
          compute(staged[(y - results.begin) * out_width], band, z, y);
        tile::store(out.select(1, z).matrix().block(first, results.begin * out_width, lanes, staged.rows).transposed(),
                    staged);
      }
    }
  });
}

}  // namespace tegula
