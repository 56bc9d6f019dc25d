#pragma once

// Reading keys and values where they lie.

#include "attention/attend/group.h"
#include "simd/vector.h"

namespace tegula::TEGULA_ISA {

template <DType Type>
TEGULA_INLINE simd::F32 read_vector(const std::byte* row, Index col) {
  const std::byte* first = row + col * size_of(Type);
  if constexpr (Type == DType::bf16) return simd::from_bf16(simd::load<simd::U16>(first));
  if constexpr (Type == DType::f16) return simd::from_f16(simd::load<simd::U16>(first));
  if constexpr (Type == DType::i8) return __builtin_convertvector(simd::load_i8(first), simd::F32);
  if constexpr (Type == DType::f32) return simd::load(first);
}

// Calls use.operator()<Type>().
template <class Use>
void with_key_type(DType dtype, Use use) {
  if (dtype == DType::bf16) return use.template operator()<DType::bf16>();
  if (dtype == DType::f16) return use.template operator()<DType::f16>();
  return dtype == DType::i8 ? use.template operator()<DType::i8>() : use.template operator()<DType::f32>();
}

inline bool are_whole_vectors(const KeyRows& rows) { return rows.stride == 1 && rows.width % simd::kLanes == 0; }

// Converts the rows into a tile, without their scales. Its padding is left alone.
inline void load_rows(const Tile tile, const KeyRows& rows) {
  const Index whole = rows.stride == 1 ? rows.width / simd::kLanes * simd::kLanes : 0;
  with_key_type(rows.dtype, [&]<DType Type> {
    for (Index row = 0; row < rows.count; ++row) {
      const std::byte* source = rows.rows[row];
      for (Index col = 0; col < whole; col += simd::kLanes)
        simd::store(tile[row] + col, read_vector<Type>(source, col));
    }
  });
  for (Index row = 0; row < rows.count && whole < rows.width; ++row) {
    const MatrixView all{const_cast<std::byte*>(rows.rows[row]), rows.dtype, 1, rows.width, 0, rows.stride};
    if (rows.dtype != DType::i8) {
      tile::load({tile[row] + whole, 1, rows.width - whole, 0}, all.col_range({whole, rows.width}));
      continue;
    }
    for (Index col = whole; col < rows.width; ++col) tile[row][col] = simd::load<std::int8_t>(all.at(0, col));
  }
}

}  // namespace tegula::TEGULA_ISA
