#include <algorithm>
#include <array>
#include <limits>

#include "core/executor.h"
#include "gemm/gemm.h"
#include "matmul/quant_matmul/kernel.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::I32;

MatrixView repeated(const TensorView& vector, Index rows) {
  MatrixView matrix = vector.matrix();
  matrix.rows = rows;
  return matrix;
}

// NaN unless the row is finite. As integers, the magnitudes of NaN and infinity exceed all others.
float largest_magnitude(const RowStream x, Index length) {
  std::array<I32, kPacketVectors> peaks{};
  for (Index col = 0; col < length; col += kPacketLength) {
    const Packet packet = x.load(col);
    TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) {
      const auto magnitude = simd::bits_as<I32>(simd::abs(packet[index]));
      peaks[index] = magnitude > peaks[index] ? magnitude : peaks[index];
    }
  }
  const auto peak =
      simd::bits_as<float>(std::ranges::max(simd::bits_as<std::array<std::int32_t, kPacketLength>>(peaks)));
  return peak <= std::numeric_limits<float>::max() ? peak : std::numeric_limits<float>::quiet_NaN();
}

// The row is read again, from the cache, while the next is on its way.
void write_codes(std::int8_t* codes, const RowStream x, const RowStream next, Index length, float scale) {
  const auto encode = [&](std::int8_t* to, Index col) __attribute__((always_inline)) {
    const Packet packet = x.load(col);
    TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) {
      simd::store_i8(to + index * simd::kLanes, __builtin_convertvector(simd::round(packet[index] / scale), I32));
    }
  };
  Index col = 0;
  for (; col + kPacketLength <= length; col += kPacketLength) {
    next.prefetch(col);
    encode(codes + col, col);
  }
  if (col < length) {
    std::array<std::int8_t, kPacketLength> last;
    encode(last.data(), col);
    std::copy_n(last.data(), length - col, codes + col);
  }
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
        *scale = largest_magnitude({x, row}, length) / 127;
        if (*scale > 0) {
          write_codes(codes, {x, row}, {x, std::min(row + 1, x.rows - 1)}, length, *scale);
        } else {
          std::fill_n(codes, length, 0);
        }
      }
    };
    for_each_row_run(rows, quantise, params.x);
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(quant_matmul);
TEGULA_CPU_KERNEL(dynamic_quant);
