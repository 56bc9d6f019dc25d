#include <algorithm>

#include "core/executor.h"
#include "gemm/gemm.h"
#include "matmul/quant_matmul/kernel.h"
#include "simd/math.h"
#include "tile/quantise_row.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

MatrixView repeated(const TensorView& vector, Index rows) {
  MatrixView matrix = vector.matrix();
  matrix.rows = rows;
  return matrix;
}

// A vector of 2 H elements, as two rows.
MatrixView halves(const MatrixView& vector) {
  const Index half = vector.cols / 2;
  return {vector.data, vector.dtype, 2, half, half * vector.col_stride, vector.col_stride};
}

}  // namespace

void quant_matmul(const QuantMatmulParams& params) {
  gemm::Problem problem{params.a.matrix(), params.b.matrix(), params.out.matrix()};
  problem.scales = {repeated(params.b_scale, problem.c.rows), repeated(params.a_scale, problem.c.cols).transposed()};
  if (params.bias) problem.bias = repeated(params.bias, problem.c.rows);
  gemm::run(problem);
}

void dynamic_quant(const DynamicQuantParams& params) {
  const Index length = params.x.row_length();
  parallel_ranges(params.x.row_count(), kElementsWorthATask / std::max<Index>(length, 1), [&](Range rows) {
    auto* scale = static_cast<float*>(params.scales.data) + rows.begin;
    auto* codes = static_cast<std::int8_t*>(params.codes.data) + rows.begin * length;
    const auto quantise = [&](const MatrixView& x) {
      for (Index row = 0; row < x.rows; ++row, ++scale, codes += length) {
        *scale = quantise_row(codes, {x, row}, {x, std::min(row + 1, x.rows - 1)}, length);
      }
    };
    for_each_row_run(rows, quantise, params.x);
  });
}

void swiglu_quant(const SwigluQuantParams& params) {
  using simd::F32;
  MatrixView x = params.x.matrix();
  // Loading fp32 keeps the bits, so integers travel under that name and are converted in registers.
  const bool holds_integers = x.dtype == DType::i32;
  if (holds_integers) x.dtype = DType::f32;
  const Index width = x.cols / 2;

  Scratch shared;
  const Tile col_scales = Tile::uninitialised(shared, 2, width);
  std::fill_n(col_scales.data, 2 * col_scales.stride, 1.0f);
  if (params.col_scales) tile::load(col_scales, halves(params.col_scales.matrix()));

  parallel_ranges(x.rows, ceil_div(kElementsWorthATask, x.cols + 1), [&](Range rows) {
    Scratch scratch;
    const Tile staged = Tile::zeros(scratch, 2, width);
    const Tile row_scale = Tile::uninitialised(scratch, 1, 1);
    for (Index row = rows.begin; row < rows.end; ++row) {
      tile::load(staged, halves(x.row_range({row, row + 1})));
      if (params.row_scales) tile::load(row_scale, params.row_scales.matrix().col_range({row, row + 1}));
      const auto scaled = [holds_integers, factor = params.row_scales ? *row_scale.data : 1.0f](F32 raw, F32 scale) {
        return (holds_integers ? __builtin_convertvector(simd::bits_as<simd::I32>(raw), F32) : raw) * scale * factor;
      };
      const auto gate = [scaled](F32 up, F32 up_scale, F32 gating, F32 gating_scale) {
        return simd::silu(scaled(gating, gating_scale)) * scaled(up, up_scale);
      };
      map_row(staged[0], width, gate, staged[0], col_scales[0], staged[1], col_scales[1]);
      static_cast<float*>(params.scales.data)[row] =
          quantise_row(static_cast<std::int8_t*>(params.codes.data) + row * width, {staged, 0},
                       {x, std::min(row + 1, x.rows - 1)}, width);
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(quant_matmul);
TEGULA_CPU_KERNEL(dynamic_quant);
TEGULA_CPU_KERNEL(swiglu_quant);
