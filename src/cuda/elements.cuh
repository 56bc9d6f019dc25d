#pragma once

// Elements of any float type, whose type is a run-time value. The compiler folds it away where it is a constant.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/tensor_view.h"
#include "cuda/instructions.cuh"

namespace tegula::cuda {

TEGULA_DEVICE Pair unpack_bf16(Word pair) { return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)}; }

// For the half types.
TEGULA_DEVICE Pair unpack(Word pair, DType dtype) {
  return dtype == DType::bf16 ? unpack_bf16(pair) : unpack_f16(pair);
}
TEGULA_DEVICE Word pack(float first, float second, DType dtype) {
  return dtype == DType::bf16 ? pack_bf16(first, second) : pack_f16(first, second);
}

// Loading and widening are apart, so that a thread can start several loads before it waits for the first.
TEGULA_DEVICE Word load_bits(const void* data, DType dtype, Index offset) {
  const void* address = static_cast<const std::byte*>(data) + offset * (dtype == DType::f32 ? 4 : 2);
  return dtype == DType::f32 ? *static_cast<const Word*>(address) : *static_cast<const std::uint16_t*>(address);
}
TEGULA_DEVICE float widen(Word bits, DType dtype) {
  const float as_f16 = unpack_f16(bits)[0];  // Inside the choice, it would cost a branch.
  return dtype == DType::f16 ? as_f16 : __uint_as_float(bits << (dtype == DType::bf16 ? 16 : 0));
}

TEGULA_DEVICE float load(const TensorView& view, Index offset) {
  return widen(load_bits(view.data, view.dtype, offset), view.dtype);
}

TEGULA_DEVICE void store(const TensorView& view, Index offset, float value) {
  if (view.dtype == DType::f32) {
    static_cast<float*>(view.data)[offset] = value;
  } else {
    static_cast<std::uint16_t*>(view.data)[offset] = static_cast<std::uint16_t>(pack(value, 0, view.dtype));
  }
}

// Calls use.operator()<Type>(), typically a `[&]<DType Type>`. In a kernel, that is one branch for many elements.
template <class Use>
constexpr void with_float_type(DType dtype, Use use) {
  if (dtype == DType::f32) return use.template operator()<DType::f32>();
  return dtype == DType::bf16 ? use.template operator()<DType::bf16>() : use.template operator()<DType::f16>();
}

// The bits of an element whose type is a constant.
template <DType Type>
using Stored = std::conditional_t<Type == DType::f32, Word, std::uint16_t>;

template <DType Type>
TEGULA_DEVICE Stored<Type>* elements_of(const TensorView& view) {
  return static_cast<Stored<Type>*>(view.data);
}

template <DType Type>
TEGULA_DEVICE Stored<Type> narrow(float value) {
  return static_cast<Stored<Type>>(Type == DType::f32 ? __float_as_uint(value) : pack(value, 0, Type));
}

TEGULA_DEVICE Index load_integer(const TensorView& view, Index offset) {
  return view.dtype == DType::i32 ? static_cast<const std::int32_t*>(view.data)[offset]
                                  : static_cast<const std::int64_t*>(view.data)[offset];
}

// The offset of an element, given its leading indices.
template <class... Indices>
TEGULA_DEVICE Index offset_of(const TensorView& view, Indices... indices) {
  Index offset = 0;
  int dim = 0;
  ((offset += indices * view.strides[dim++]), ...);
  return offset;
}

// Whether the view is dense along `dim`, in whole groups of `count` elements that are each aligned to their size.
inline bool is_vectorisable(const TensorView& view, int dim, Index count) {
  bool fits = view.strides[dim] == 1 && view.sizes[dim] % count == 0 &&
              reinterpret_cast<std::uintptr_t>(view.data) % (count * size_of(view.dtype)) == 0;
  for (int other = 0; other < view.rank; ++other) {
    fits = fits && (other == dim || view.sizes[other] == 1 || view.strides[other] % count == 0);
  }
  return fits;
}

}  // namespace tegula::cuda
