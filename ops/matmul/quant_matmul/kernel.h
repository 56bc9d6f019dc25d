#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = (a * b) * b_scale * a_scale + bias. The product is exact, and the rest is fp32 in that order.
struct QuantMatmulParams {
  TensorView a;        // int8 [M, K]
  TensorView b;        // int8 [K, N]
  TensorView a_scale;  // [M]
  TensorView b_scale;  // [N]
  TensorView bias{};   // [N]; optional
  TensorView out;      // [M, N]
};

// Each row's scale is its largest magnitude over 127, and its codes are x / scale, rounded to nearest even. A row that
// is not finite gets a scale of NaN. Its codes are 0, as are those of a row whose scale is 0.
struct DynamicQuantParams {
  TensorView x;
  TensorView codes;   // int8 [rows, length], contiguous
  TensorView scales;  // fp32, contiguous
};

// Scales x, takes silu(second half) * first half of each row, and quantises that as dynamic_quant does.
struct SwigluQuantParams {
  TensorView x;             // int32 or floats [rows, 2 H]
  TensorView col_scales{};  // [2 H]; optional
  TensorView row_scales{};  // [rows]; optional
  TensorView codes;         // int8 [rows, H], contiguous
  TensorView scales;        // fp32 [rows], contiguous
};

TEGULA_API extern const Kernel<QuantMatmulParams> quant_matmul;
TEGULA_API extern const Kernel<DynamicQuantParams> dynamic_quant;
TEGULA_API extern const Kernel<SwigluQuantParams> swiglu_quant;

}  // namespace tegula
