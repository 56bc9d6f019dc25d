#pragma once

// Sparse convolution in two steps. The first lists, for each offset of the filter, the pairs of an input row and an
// output row that it joins. The second multiplies along them. Offsets are row-major, and results contiguous.

#include <cstdint>
#include <span>

#include "core/function_ref.h"
#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// One axis of a window. Each number but the padding is below 2^31, and each grid has fewer than 2^63 cells.
struct WindowAxis {
  Index in_size;
  Index out_size;
  Index taps;
  Index stride;
  Index padding;
  Index dilation;
};

struct SparseWindow {
  static constexpr int kMostAxes = 4;

  std::span<const WindowAxis> axes;
  // If so, out = in * stride - padding + tap * dilation. Otherwise the same holds with in and out exchanged.
  bool is_transposed;
};

struct IndicePairsParams {
  TensorView sites;  // [N, 1 + D]: the batch index and the coordinates, inside the grid and all different
  Index batch_size;
  SparseWindow window;
  // If so, the window is centred and the outputs are the input sites. Otherwise they are all that it reaches, sorted.
  bool is_submanifold;
  TensorView pairs;                               // [K, 2, N], int32, by rising input row, and then -1
  TensorView counts;                              // [K], int32
  FunctionRef<TensorView(Index count)> allocate;  // [count, 1 + D], int32
};

// For each site and offset, the row that is listed for the site reached, or -1. Of equal keys, the first counts.
struct NeighbourRowsParams {
  TensorView sites;  // [N, D], inside the grid
  SparseWindow window;
  TensorView keys;        // [M]: row-major places in the grid, sorted
  TensorView rows;        // [M], in [0, 2^31)
  TensorView neighbours;  // [N, K], int32
};

// out[to] += features[from] * filters[k] for each pair of each offset k. There are fewer than 2^31 rows.
struct IndiceConvParams {
  TensorView features;  // [N, Cin]
  TensorView filters;   // [K, Cin, Cout]
  TensorView pairs;     // [K, 2, P]: from and to, or the reverse if `is_inverse`
  TensorView counts;    // [K], in [0, P]
  bool is_inverse;
  TensorView out;  // [M, Cout]
};

struct IndiceConvBackwardParams {
  IndiceConvParams forward;  // with the incoming gradient as `out`
  TensorView d_features{};   // optional
  TensorView d_filters{};    // optional
};

// out[targets[p]] = rows[p] * filters[offsets[p]].
struct GatheredConvParams {
  TensorView rows;     // [P, Cin]
  TensorView filters;  // [K, Cin, Cout]
  TensorView offsets;  // [P], in [0, K)
  TensorView targets;  // [P], a permutation
  TensorView out;      // [P, Cout]
};

TEGULA_API extern const Kernel<IndicePairsParams> indice_pairs;
TEGULA_API extern const Kernel<NeighbourRowsParams> neighbour_rows;
TEGULA_API extern const Kernel<IndiceConvParams> indice_conv;
TEGULA_API extern const Kernel<IndiceConvBackwardParams> indice_conv_backward;
TEGULA_API extern const Kernel<GatheredConvParams> gathered_conv;

}  // namespace tegula
