#pragma once

// Operators on rotated boxes, in fp64. Results are contiguous. A box is empty if one of the numbers that its format
// reads is not finite, or is a size that is not positive. An empty box overlaps nothing and contains nothing.

#include <cstdint>

#include "core/function_ref.h"
#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// How a row is read. A positive angle turns the x axis towards the y axis.
enum class BoxFormat : std::uint8_t {
  flat,                // x, y, width, height, angle
  flat_mirrored,       // the same, with the angle's sign reversed
  centred,             // x, y, z, dx, dy, dz, yaw
  standing,            // the same, with z at the bottom
  footprint,           // the same, without z and dz
  unturned_footprint,  // and without yaw too
};

// What the common area or volume is divided by.
enum class OverlapOver : std::uint8_t { nothing, both, first };

struct BoxOverlapsParams {
  TensorView first;   // [M, 5 or 7]
  TensorView second;  // [N, 5 or 7]
  BoxFormat format;
  OverlapOver divisor;
  TensorView out;  // [M, N], or [M] for aligned pairs
};

// From the best score down, keeps each box whose IoU with every kept box of its label is at most the threshold. Of
// equal scores, the earlier is the better.
struct SuppressBoxesParams {
  TensorView boxes;     // [N, 5 or 7]
  TensorView scores;    // [N], not NaN
  TensorView labels{};  // [N], integers or floats; optional
  BoxFormat format;
  double threshold;                               // at least 0
  FunctionRef<TensorView(Index count)> allocate;  // [count], int64
  const char* op;                                 // for errors
};

// A box contains its top and bottom faces, and not its sides.
struct PointsInBoxesParams {
  TensorView points;  // [B, M, 3]
  TensorView boxes;   // [B, T, 7], standing
  TensorView out;     // int32: 0 or 1 in [B, M, T], or the first box or -1 in [B, M]
};

TEGULA_API extern const Kernel<BoxOverlapsParams> box_overlaps;
TEGULA_API extern const Kernel<SuppressBoxesParams> suppress_boxes;
TEGULA_API extern const Kernel<PointsInBoxesParams> points_in_boxes;

}  // namespace tegula
