#pragma once

#include <cstdint>
#include <cstring>

#include "core/tensor_view.h"
#include "simd/vector.h"

namespace tegula::TEGULA_ISA {

template <class Element>
void copy_elements(std::byte* to, const std::byte* from, Index count, Index stride) {
  constexpr Index kSize = sizeof(Element);
  constexpr Index kPerVector = sizeof(simd::U32) / kSize;
  Index col = 0;
  for (; stride == 1 && col + kPerVector <= count; col += kPerVector) {
    simd::store(to + col * kSize, simd::load<simd::U32>(from + col * kSize));
  }
  for (; col < count; ++col) std::memcpy(to + col * kSize, from + col * stride * kSize, kSize);
}

// Copies a row of floats or bytes, bit for bit, into dense memory.
inline void copy_row(void* destination, const MatrixView& source, Index row) {
  auto* to = static_cast<std::byte*>(destination);
  const auto* from = static_cast<const std::byte*>(source.at(row, 0));
  switch (size_of(source.dtype)) {
    case 1: return copy_elements<std::uint8_t>(to, from, source.cols, source.col_stride);
    case 2: return copy_elements<std::uint16_t>(to, from, source.cols, source.col_stride);
    default: return copy_elements<std::uint32_t>(to, from, source.cols, source.col_stride);
  }
}

}  // namespace tegula::TEGULA_ISA
