#pragma once

// Planes are transposed as they are loaded, so that each has a lane. Any window, stride or ratio then fills vectors.

#include <array>
#include <vector>

#include "core/function_ref.h"
#include "pooling/windows/kernel.h"
#include "tile/tile.h"

namespace tegula {

// A pixel holds this many planes.
inline constexpr Index kPixel = Tile::kPadding;

// The input that a band of result rows needs. Slices along D take turns in a ring.
struct Band {
  Tile ring;
  Index slices, width;
  Range rows;
  Index first_plane;
  float* spare_row;  // room for one row of the input

  float* row(Index slice, Index index) const {
    return ring[(slice % slices * rows.size() + index - rows.begin) * width];
  }
};

// Calls compute(pixels, band, z, y) for each row of the result, on all threads. The spans of `taps` say what it reads.
void sweep(const TensorView& x, const Extent& extent, const std::array<std::vector<Taps>, 3>& taps,
           const TensorView& out, FunctionRef<void(float*, const Band&, Index, Index)> compute);

}  // namespace tegula
