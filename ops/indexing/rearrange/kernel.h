#pragma once

// Operators whose work is to find where rows go. Unless a tensor is said to hold floats, it may have any type, of which
// only the size matters. Results are contiguous.

#include "core/function_ref.h"
#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// Gives a result with this many rows, when that depends on values. It is called once, after they have been checked.
using Allocate = FunctionRef<TensorView(Index rows)>;

struct NestedAddPadParams {
  TensorView values;   // [T, D]
  TensorView offsets;  // [B + 1], from 0 to T
  TensorView padding;  // [1]
  TensorView out;      // [B, L, D]
};

struct NestedRemovePadParams {
  TensorView padded;   // [B, L, D]
  TensorView lengths;  // [B]
  Allocate out;        // [T, D]
};

// The rows of segment b, plus or times dense[b].
struct NestedBinaryParams {
  TensorView values;   // floats [T, D]
  TensorView offsets;  // [B + 1], from 0 to T
  TensorView dense;    // floats [B, 1, D]
  TensorView out;      // floats [T, D]
  bool multiplies = false;
};

// Each operand is a vector of floats, which holds row-major matrices end to end.
struct NestedBmmParams {
  TensorView a;
  TensorView b;
  TensorView sizes;  // [B, 3]: M, K and N
  Allocate out;
};

struct BooleanMaskParams {
  TensorView data;     // [N, D]
  TensorView mask;     // contiguous bytes [N]
  Allocate out;        // [kept, D]
  Allocate positions;  // int64 [kept]
};

// Each position takes the next value that belongs to the first mask that is true there.
struct BooleanUnmaskParams {
  TensorView values;  // [N]: those of each mask in turn
  TensorView masks;   // contiguous bytes [K, N]
  TensorView counts;  // [K]: how many values each mask has
  TensorView out;     // [N]
};

struct SparseVector {
  TensorView indices;  // [n], rising
  TensorView values;   // [n]
};

// The indices that both have, and the products of their values.
struct SparseIntersectParams {
  SparseVector a;
  SparseVector b;
  Allocate indices;
  Allocate products;  // floats, as are the values
};

// source[mask], and zero where the index lies outside.
struct SparseGatherParams {
  TensorView source;  // [n]
  TensorView mask;    // [m]
  TensorView out;     // [m]
};

// The value stored at each index of the mask, or zero.
struct SparseProjectionParams {
  SparseVector sparse;
  TensorView mask;  // [m], non-decreasing
  TensorView out;   // [m]
};

// Bins past those of `half` are the conjugates of their mirror images.
struct MirrorSpectrumParams {
  TensorView half;  // complex64 [outer, n / 2 + 1, inner]
  TensorView out;   // complex64 [outer, n, inner]
};

struct UnpackPivotsParams {
  TensorView pivots;  // [B k], each from 1 to n
  TensorView out;     // int64 [B, n]
};

TEGULA_API extern const Kernel<NestedAddPadParams> nested_add_pad;
TEGULA_API extern const Kernel<NestedRemovePadParams> nested_remove_pad;
TEGULA_API extern const Kernel<NestedBinaryParams> nested_binary_op;
TEGULA_API extern const Kernel<NestedBmmParams> nested_bmm;
TEGULA_API extern const Kernel<BooleanMaskParams> boolean_mask;
TEGULA_API extern const Kernel<BooleanUnmaskParams> boolean_unmask;
TEGULA_API extern const Kernel<SparseIntersectParams> sparse_intersect;
TEGULA_API extern const Kernel<SparseGatherParams> sparse_gather;
TEGULA_API extern const Kernel<SparseProjectionParams> sparse_projection;
TEGULA_API extern const Kernel<MirrorSpectrumParams> mirror_spectrum;
TEGULA_API extern const Kernel<UnpackPivotsParams> unpack_pivots;

}  // namespace tegula
