// Loads and stores of tiles: conversion, transposition and gathering.

#include <algorithm>
#include <array>

#include "simd/vector.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;
using simd::U16;

struct Float32 {
  using Element = std::uint32_t;
  using Vector = F32;
  static F32 decode(F32 x) { return x; }
  static F32 encode(F32 x) { return x; }
};

struct BFloat16 {
  using Element = std::uint16_t;
  using Vector = U16;
  static F32 decode(U16 x) { return simd::from_bf16(x); }
  static U16 encode(F32 x) { return simd::to_bf16(x); }
};

struct Float16 {
  using Element = std::uint16_t;
  using Vector = U16;
  static F32 decode(U16 x) { return simd::from_f16(x); }
  static U16 encode(F32 x) { return simd::to_f16(x); }
};

// Rows of one storage type, read and written up to a vector at a time.
template <class Type, bool Strided = false>
struct Rows {
  using Element = typename Type::Element;
  using Vector = typename Type::Vector;

  Element* data;
  Index row_stride;
  Index col_stride;

  explicit Rows(const MatrixView& view)
      : data(static_cast<Element*>(view.data)), row_stride(view.row_stride), col_stride(view.col_stride) {}

  TEGULA_INLINE void prefetch(Index row, Index col) const {
    simd::prefetch(data, (row * row_stride + col) * Index{sizeof(Element)});
  }

  TEGULA_INLINE F32 read(Index row, Index col, Index count) const {
    const Element* first = data + row * row_stride + col * (Strided ? col_stride : 1);
    if constexpr (Strided) {
      std::array<Element, kLanes> lanes{};
      for (Index lane = 0; lane < count; ++lane) std::memcpy(&lanes[lane], first + lane * col_stride, sizeof(Element));
      return Type::decode(simd::bits_as<Vector>(lanes));
    } else {
      return Type::decode(count == kLanes ? simd::load<Vector>(first) : simd::load_first<Vector>(first, count));
    }
  }

  TEGULA_INLINE void write(Index row, Index col, Index count, F32 values) const {
    Element* first = data + row * row_stride + col * (Strided ? col_stride : 1);
    if constexpr (Strided) {
      const auto lanes = simd::bits_as<std::array<Element, kLanes>>(Type::encode(values));
      for (Index lane = 0; lane < count; ++lane) std::memcpy(first + lane * col_stride, &lanes[lane], sizeof(Element));
    } else if (count == kLanes) {
      simd::store(first, Type::encode(values));
    } else {
      simd::store_first(first, Type::encode(values), count);
    }
  }
};

template <class To, class From>
void copy(To to, From from, Index rows, Index cols) {
  const Index whole = cols / kLanes * kLanes;
  for (Index row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (Index col = 0; col < whole; col += kLanes) to.write(row, col, kLanes, from.read(row, col, kLanes));
    if (whole < cols) to.write(row, whole, cols - whole, from.read(row, whole, cols - whole));
  }
}

template <class To, class From>
TEGULA_INLINE void transpose_square(To to, From from, Index row, Index col, Index height, Index width) {
  std::array<F32, kLanes> square;
  TEGULA_UNROLL for (Index line = 0; line < kLanes; ++line) {
    square[line] = line < height ? from.read(row + line, col, width) : F32{};
  }
  simd::transpose(square);
  TEGULA_UNROLL for (Index line = 0; line < kLanes; ++line) {
    if (line < width) to.write(col + line, row, height, square[line]);
  }
}

// `rows` and `cols` are the source's.
template <class To, class From>
void copy_transposed(To to, From from, Index rows, Index cols) {
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index col = 0; col < cols; col += kLanes) {
      const Index height = std::min<Index>(kLanes, rows - row);
      const Index width = std::min<Index>(kLanes, cols - col);
      if (height == kLanes && width == kLanes) {
        // The hardware's prefetcher does not follow this many short rows at once.
        for (Index line = 0; line < kLanes && row + kLanes < rows; ++line) from.prefetch(row + kLanes + line, col);
        transpose_square(to, from, row, col, kLanes, kLanes);
      } else {
        transpose_square(to, from, row, col, height, width);
      }
    }
  }
}

// A convolution's weight and state are dense rows of four. Two rounds of shuffles sort those into four long rows, or
// back, where a square would be mostly padding.
constexpr Index kQuad = 4;

template <auto First, auto Second>
TEGULA_INLINE std::array<F32, 2> shuffle_both(F32 a, F32 b) {
  return {simd::shuffle<First>(a, b), simd::shuffle<Second>(a, b)};
}

template <class To, class From>
void unzip_quads(To to, From from, Index count) {
  constexpr auto unzip = shuffle_both<simd::unzipped<0>, simd::unzipped<1>>;
  for (Index first = 0; first < count; first += kLanes) {
    const auto read = [&](Index vector) { return from.read(first, vector * kLanes, kLanes); };
    const auto low = unzip(read(0), read(1));
    const auto high = unzip(read(2), read(3));
    TEGULA_UNROLL for (Index parity = 0; parity < 2; ++parity) {
      const auto rows = unzip(low[parity], high[parity]);
      to.write(parity, first, kLanes, rows[0]);
      to.write(parity + 2, first, kLanes, rows[1]);
    }
  }
}

template <class To, class From>
void zip_quads(To to, From from, Index count) {
  constexpr auto zip = shuffle_both<simd::zipped<0>, simd::zipped<1>>;
  for (Index first = 0; first < count; first += kLanes) {
    const auto read = [&](Index row) { return from.read(row, first, kLanes); };
    const auto even = zip(read(0), read(2));
    const auto odd = zip(read(1), read(3));
    TEGULA_UNROLL for (Index half = 0; half < 2; ++half) {
      const auto quads = zip(even[half], odd[half]);
      to.write(first, 2 * half * kLanes, kLanes, quads[0]);
      to.write(first, (2 * half + 1) * kLanes, kLanes, quads[1]);
    }
  }
}

enum class Order : std::uint8_t { by_row, by_column, by_quad, scattered };

Order order_of(const MatrixView& view) {
  if (view.col_stride == 1 || view.cols == 1) return Order::by_row;
  if (view.row_stride != 1 || view.rows == 1) return Order::scattered;
  return view.rows == kQuad && view.col_stride == kQuad && view.cols % kLanes == 0 ? Order::by_quad : Order::by_column;
}

template <class Function>
void with_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::bf16: return function(BFloat16{});
    case DType::f16: return function(Float16{});
    default: return function(Float32{});
  }
}

}  // namespace

void load_tile(const Tile& tile, const MatrixView& source) {
  with_type(source.dtype, [&]<class Type>(Type) {
    const Rows<Float32> to(tile);
    switch (order_of(source)) {
      case Order::by_row: return copy(to, Rows<Type>(source), source.rows, source.cols);
      case Order::by_column: return copy_transposed(to, Rows<Type>(source.transposed()), source.cols, source.rows);
      case Order::by_quad: return unzip_quads(to, Rows<Type>(source.transposed()), source.cols);
      case Order::scattered: return copy(to, Rows<Type, true>(source), source.rows, source.cols);
    }
  });
}

void store_tile(const MatrixView& destination, const Tile& tile) {
  with_type(destination.dtype, [&]<class Type>(Type) {
    const Rows<Float32> from(tile);
    const Index rows = destination.rows;
    const Index cols = destination.cols;
    switch (order_of(destination)) {
      case Order::by_row: return copy(Rows<Type>(destination), from, rows, cols);
      case Order::by_column: return copy_transposed(Rows<Type>(destination.transposed()), from, rows, cols);
      case Order::by_quad: return zip_quads(Rows<Type>(destination.transposed()), from, cols);
      case Order::scattered: return copy(Rows<Type, true>(destination), from, rows, cols);
    }
  });
}

}  // namespace tegula::TEGULA_ISA
