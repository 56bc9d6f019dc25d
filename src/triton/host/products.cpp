#include <cstring>

#include "tile/tile.h"
#include "triton/host/launch.h"
#include "triton/host/narrow_floats.h"

namespace tegula::triton {
namespace {

template <class T>
T at(const Matrix& matrix, Index row, Index col) {
  return static_cast<const T*>(matrix.data)[row * matrix.row_stride + col * matrix.col_stride];
}

MatrixView view_of(const Matrix& matrix, Scalar type, Index rows, Index cols) {
  const DType dtype = type == Scalar::f16 ? DType::f16 : type == Scalar::bf16 ? DType::bf16 : DType::f32;
  return {const_cast<void*>(matrix.data), dtype, rows, cols, matrix.row_stride, matrix.col_stride};
}

Tile loaded(Scratch& scratch, const MatrixView& view) {
  const Tile tile = view.cols < Tile::kPadding ? Tile::zeros(scratch, view.rows, view.cols)
                                               : Tile::uninitialised(scratch, view.rows, view.cols);
  tile::load(tile, view);
  return tile;
}

void multiply_floats(float* c, const MatrixView& a, const MatrixView& b, const float* addend) {
  Scratch scratch;
  const Index m = a.rows, n = b.cols;
  const MatrixView left = a.dtype == DType::f32 ? a : loaded(scratch, a);
  // Rows that lie far apart, as in a tensor, would crowd into a few sets of the cache.
  const bool is_b_ready = b.dtype == DType::f32 && b.col_stride == 1 && b.row_stride == n && n >= Tile::kPadding;
  const Tile right = is_b_ready ? Tile{static_cast<float*>(b.data), b.rows, n, n} : loaded(scratch, b);
  if (n < Tile::kPadding) {
    const Tile padded =
        addend != nullptr ? loaded(scratch, view_of({addend, n, 1}, Scalar::f32, m, n)) : Tile::zeros(scratch, m, n);
    tile::mma(padded, left, right, tile::Update::add);
    return tile::store({c, DType::f32, m, n, n, 1}, padded);
  }
  if (addend == nullptr) return tile::mma({c, m, n, n}, left, right);
  auto* ones = scratch.take<float>(m);
  std::fill_n(ones, m, 1.0f);
  tile::mma({c, m, n, n}, left, right, tile::Update(ones, addend));
}

// In floats, which hold the sum of this many products exactly.
void multiply_integers(std::int32_t* c, const Matrix& a, const Matrix& b, Index m, Index n, Index k) {
  constexpr Index kExactTerms = 1024;
  Scratch scratch;
  const Index depth = std::min(k, kExactTerms);
  const Tile left = Tile::uninitialised(scratch, m, depth), right = Tile::zeros(scratch, depth, n);
  const Tile sums = Tile::uninitialised(scratch, m, n);
  const auto widen = [](const Tile& to, const Matrix& from, Index first_row, Index first_col) {
    for (Index row = 0; row < to.rows; ++row) {
      for (Index col = 0; col < to.cols; ++col) to[row][col] = at<std::int8_t>(from, first_row + row, first_col + col);
    }
  };
  for (Index first = 0; first < k; first += depth) {
    widen(left, a, 0, first);
    widen(right, b, first, 0);
    tile::mma(sums, left, right);
    for (Index row = 0; row < m; ++row) {
      for (Index col = 0; col < n; ++col) c[row * n + col] += static_cast<std::int32_t>(sums[row][col]);
    }
  }
}

void multiply_doubles(double* c, const Matrix& a, const Matrix& b, Index m, Index n, Index k) {
  for (Index row = 0; row < m; ++row) {
    for (Index term = 0; term < k; ++term) {
      const auto factor = at<double>(a, row, term);
      for (Index col = 0; col < n; ++col) c[row * n + col] += factor * at<double>(b, term, col);
    }
  }
}

}  // namespace

void dot(void* c, Scalar operands, Matrix a, Matrix b, const void* addend, Index m, Index n, Index k) {
  if (operands != Scalar::i8 && operands != Scalar::f64) {
    return multiply_floats(static_cast<float*>(c), view_of(a, operands, m, k), view_of(b, operands, k, n),
                           static_cast<const float*>(addend));
  }
  const Index bytes = m * n * (operands == Scalar::i8 ? 4 : 8);
  addend != nullptr ? std::memmove(c, addend, bytes) : std::memset(c, 0, bytes);
  operands == Scalar::i8 ? multiply_integers(static_cast<std::int32_t*>(c), a, b, m, n, k)
                         : multiply_doubles(static_cast<double*>(c), a, b, m, n, k);
}

void unscale(float* result, const ScaledMatrix& operand, Index rows, Index depth) {
  // In Triton's order.
  enum Format : std::uint8_t { e4m3, e5m2, e2m3, e3m2, e2m1, bf16, f16 };
  const int kind = operand.format;
  const FloatFormat format = kind == e2m1 ? FloatFormat{2, 1, FloatFormat::Top::numbers}
                                          : FloatFormat::of(kind == e4m3   ? Scalar::f8e4m3
                                                            : kind == e5m2 ? Scalar::f8e5m2
                                                            : kind == bf16 ? Scalar::bf16
                                                                           : Scalar::f16);
  const auto code = [&](Index row, Index term) -> unsigned {
    if (kind != e2m1)
      return kind >= bf16 ? at<std::uint16_t>(operand.codes, row, term) : at<std::uint8_t>(operand.codes, row, term);
    Index& packed = operand.is_packed_along_depth ? term : row;
    const Index half = packed % 2;
    packed /= 2;
    return at<std::uint8_t>(operand.codes, row, term) >> 4 * half & 15;
  };
  const auto scale = [&](Index row, Index term) {
    if (operand.scales == nullptr) return 1.0f;
    const int bits =
        static_cast<const std::uint8_t*>(operand.scales)[row * operand.groups + term * operand.groups / depth];
    if (operand.scale_type != Scalar::i8) return FloatFormat::of(operand.scale_type).decode(bits);
    return bits == 255 ? NAN : std::ldexp(1.0f, bits - 127);
  };
  for (Index row = 0; row < rows; ++row) {
    for (Index term = 0; term < depth; ++term)
      result[row * depth + term] = format.decode(code(row, term)) * scale(row, term);
  }
}

}  // namespace tegula::triton
