#include "gemm/panel.h"

#include <algorithm>
#include <cstring>

#include "gemm/packers.h"
#include "tile/routines.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::kLanes;
using simd::U16;

std::uint16_t half_at(const MatrixView& matrix, Index row, Index col) {
  return *static_cast<const std::uint16_t*>(matrix.at(row, col));
}

void clear_if_ragged(const Tile& panel, Index rows, Index cols) {
  if (cols < panel.stride) std::memset(panel.data, 0, rows * panel.stride * sizeof(float));
}

TEGULA_INLINE void interleave_rows(float* words, const MatrixView b, Index k) {
  const bool has_second = k + 1 < b.rows;
  Index col = 0;
  if (b.col_stride == 1 && has_second) {
    const auto* first = static_cast<const std::uint16_t*>(b.at(k, 0));
    const std::uint16_t* second = first + b.row_stride;
    for (const Index cols = b.cols; col + kLanes <= cols; col += kLanes) {
      simd::store(words + col, simd::widen(simd::load<U16>(first + col)) | simd::widen(simd::load<U16>(second + col))
                                                                               << 16);
    }
  }
  for (; col < b.cols; ++col) {
    const std::uint32_t second = has_second ? half_at(b, k + 1, col) : 0;
    simd::store(words + col, half_at(b, k, col) | second << 16);
  }
}

void pack_f16(std::uint16_t* panel, const MatrixView& b) {
  for (Index k = 0; k < b.rows; ++k, panel += kPanelWidth) {
    for (Index col = 0; col < kPanelWidth; ++col) panel[col] = col < b.cols ? half_at(b, k, col) : 0;
  }
}

template <class Format>
void widen_as(const Tile& panel, const std::byte* packed, Index depth) {
  for (Index k = 0; k < depth; k += Format::kRun) {
    TEGULA_UNROLL for (Index col = 0; col < kPanelWidth; col += kLanes, packed += Format::kVectorBytes) {
      TEGULA_UNROLL for (int part = 0; part < Format::kParts; ++part) {
        simd::store(panel[k + part] + col, Format::decode(packed, part));
      }
    }
  }
}

}  // namespace

const Index packed_panel_width = kPanelWidth;

void pack_as_f32(const Tile& panel, const MatrixView& b) {
  clear_if_ragged(panel, b.rows, b.cols);
  load_tile(panel, b);
}

void pack_pairs(const Tile& panel, const MatrixView& b) {
  clear_if_ragged(panel, ceil_div(b.rows, 2), b.cols);
  Index k = 0;
  if (has_pairs(b.transposed())) {
    load_tile(panel, as_pairs(b.transposed()).transposed());
    k = b.rows / 2 * 2;
  }
  for (; k < b.rows; k += 2) interleave_rows(panel[k / 2], b, k);
}

void widen_panel(const Tile& panel, const void* packed, DType dtype, Index depth) {
  const auto widen = dtype == DType::bf16 ? widen_as<Bf16Format> : widen_as<F16Format>;
  widen(panel, static_cast<const std::byte*>(packed), depth);
}

MatrixView transposed_panel(const Tile& spare, const void* packed, DType dtype, Index width, Range depth) {
  const MatrixView panel{const_cast<void*>(packed), dtype, width, depth.end, 1, kPanelWidth};
  if (dtype != DType::bf16) return panel.col_range(depth);
  load_tile(spare, {panel.at(0, depth.begin), DType::f32, width, ceil_div(depth.size(), 2), 1, kPanelWidth});
  return {spare.data, dtype, width, depth.size(), 2 * spare.stride, 1};
}

void load_pairs(const Tile& words, const MatrixView& a) {
  const Index pairs = ceil_div(a.cols, 2);
  if (a.col_stride == 1) {
    for (Index row = 0; row < a.rows; ++row) {
      words[row][pairs - 1] = 0;
      std::memcpy(words[row], a.at(row, 0), a.cols * sizeof(std::uint16_t));
    }
    return;
  }
  // Neighbouring columns are interleaved, and then the words transposed, a square's depth at a time.
  Scratch scratch;
  const Tile columns = Tile::uninitialised(scratch, kLanes, a.rows);
  for (Index first = 0; first < pairs; first += kLanes) {
    const Index count = std::min<Index>(kLanes, pairs - first);
    for (Index pair = 0; pair < count; ++pair) interleave_rows(columns[pair], a.transposed(), 2 * (first + pair));
    load_tile(words.col_range({first, first + count}), columns.corner(count, a.rows).transposed());
  }
}

void pack_panel(void* panel, const MatrixView& b) {
  const Tile words{static_cast<float*>(panel), b.rows, kPanelWidth, kPanelWidth};
  switch (b.dtype) {
    case DType::bf16: return pack_pairs(words, b);
    case DType::f16: return pack_f16(static_cast<std::uint16_t*>(panel), b);
    default: return pack_as_f32(words, b);
  }
}

}  // namespace tegula::TEGULA_ISA
