#pragma once

// A packet is the kLength neighbouring elements that a thread moves at once. A kernel is written once, as a template
// over one of the forms here, and with_packets picks the fastest that the tensors allow. In every form:
//
//   Form::step(stride)                  the stride along a packet's dimension, as a constant where it must be 1
//   Form::load(view, offset)            starts reading a packet, and gives its Form::Bits, which are 0 by default
//   Form::widen(view, bits)             waits for them, and gives Floats<kLength>
//   Form::store(view, offset, values)   rounds and writes

#include <algorithm>
#include <initializer_list>

#include "cuda/elements.cuh"

namespace tegula::cuda {

// Any type, strides and alignment.
struct SingleElements {
  static constexpr int kLength = 1;
  using Bits = Word;

  static TEGULA_DEVICE Index step(Index stride) { return stride; }
  static TEGULA_DEVICE Bits load(const TensorView& view, Index offset) {
    return load_bits(view.data, view.dtype, offset);
  }
  static TEGULA_DEVICE Floats<1> widen(const TensorView& view, Bits bits) { return {cuda::widen(bits, view.dtype)}; }
  static TEGULA_DEVICE void store(const TensorView& view, Index offset, const Floats<1>& values) {
    cuda::store(view, offset, values[0]);
  }
};

// One type, in views that are vectorisable by Length.
template <DType Type, int Length>
struct DensePackets {
  static constexpr int kLength = Length;
  static constexpr int kWords = Length * size_of(Type) / sizeof(Word);
  using Bits = Words<kWords>;

  static TEGULA_DEVICE Index step(Index /*stride*/) { return 1; }
  static TEGULA_DEVICE Bits load(const TensorView& view, Index offset) { return *address(view, offset); }

  static TEGULA_DEVICE Floats<Length> widen(const TensorView& /*view*/, const Bits& bits) {
    Floats<Length> values;
    TEGULA_UNROLL
    for (int i = 0; i < Length; ++i) {
      values[i] = Type == DType::f32 ? __uint_as_float(bits[i % kWords]) : unpack(bits[i / 2], Type)[i % 2];
    }
    return values;
  }

  static TEGULA_DEVICE Bits narrow(const Floats<Length>& values) {
    Bits bits;
    TEGULA_UNROLL
    for (int i = 0, first = 0; i < kWords; ++i, first += Length / kWords) {
      if constexpr (Type == DType::f32) {
        bits[i] = __float_as_uint(values[first]);
      } else {
        bits[i] = pack(values[first], values[first + 1], Type);
      }
    }
    return bits;
  }

  static TEGULA_DEVICE void store(const TensorView& view, Index offset, const Floats<Length>& values) {
    *address(view, offset) = narrow(values);
  }

  static TEGULA_DEVICE Bits* address(const TensorView& view, Index offset) {
    return reinterpret_cast<Bits*>(static_cast<char*>(view.data) + offset * size_of(Type));
  }
};

// Loads and widens a packet of any type, such as a weight's. Unless Length is 1, the view must be vectorisable by it.
template <int Length>
TEGULA_DEVICE Floats<Length> load_floats(const TensorView& view, Index offset) {
  if constexpr (Length == 1) {
    return {load(view, offset)};
  } else {
    const auto as = [&]<class Form>(Form) { return Form::widen(view, Form::load(view, offset)); };
    if (view.dtype == DType::f32) return as(DensePackets<DType::f32, Length>{});
    return view.dtype == DType::bf16 ? as(DensePackets<DType::bf16, Length>{}) : as(DensePackets<DType::f16, Length>{});
  }
}

inline constexpr int kPacketBytes = 16;

// Whether the views share the first's type, and are vectorisable along `dim` in packets of `bytes`. A negative `dim`
// counts from the end. Absent views are passed over.
inline bool are_dense(std::initializer_list<const TensorView*> views, int dim, int bytes = kPacketBytes) {
  const DType dtype = (*views.begin())->dtype;
  return std::all_of(views.begin(), views.end(), [&](const TensorView* view) {
    return !*view ||
           (view->dtype == dtype && is_vectorisable(*view, dim < 0 ? dim + view->rank : dim, bytes / size_of(dtype)));
  });
}

// Calls use(Form{}), typically a `[&]<class Form>(Form)` that launches kernel<Form>.
template <int Bytes = kPacketBytes, class Use>
void with_packets(bool dense, DType dtype, Use use) {
  if (!dense) return use(SingleElements{});
  if (dtype == DType::f32) return use(DensePackets<DType::f32, Bytes / 4>{});
  if (dtype == DType::bf16) return use(DensePackets<DType::bf16, Bytes / 2>{});
  return use(DensePackets<DType::f16, Bytes / 2>{});
}

}  // namespace tegula::cuda
