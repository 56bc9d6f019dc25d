#pragma once

// The one header of a generated kernel.

#include "triton/runtime/floats.h"
#include "triton/runtime/whole_tiles.h"

namespace tegula::TEGULA_ISA::triton {

using ::tegula::triton::Access, ::tegula::triton::Atomic, ::tegula::triton::Axis, ::tegula::triton::Borrowing;
using ::tegula::triton::Lease, ::tegula::triton::Program, ::tegula::triton::Stream;

template <class T>
TEGULA_INLINE T argument(const Program& program, int index) {
  return simd::load<T>(program.arguments + index);
}

template <class T>
TEGULA_INLINE T* tile(const Program& program, Index offset) {
  return reinterpret_cast<T*>(program.arena + offset);
}

template <class T>
TEGULA_INLINE T& element(const Program& program, int site, Index address, bool writes) {
  if (program.is_checked) [[unlikely]]
    program.host.check(program, site, address, sizeof(T), writes);
  return *reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Host::load and Host::begin_store, without the call in the common case. That is 7% of a kernel that only adds.
TEGULA_INLINE Lease load_stream(const Program& program, const Access& access, void* buffer, const void* fill,
                                Borrowing borrowing, Index* strides) {
  const Lease whole = program.is_checked || borrowing == Borrowing::none ? Lease{} : whole_tile(access, true, strides);
  return whole.data != nullptr ? whole : program.host.load(program, access, buffer, fill, borrowing, strides);
}

TEGULA_INLINE void* begin_stream(const Program& program, const Access& access, void* buffer, const Lease* sources,
                                 int count, Index* strides) {
  void* place = program.is_checked ? nullptr : whole_destination(access, sources, count, strides);
  return place != nullptr ? place : program.host.begin_store(program, access, buffer, sources, count, strides);
}

// A function of host/maths.h, lane by lane.
template <class T, class X, class... More>
TEGULA_INLINE Like<T, X> call(const Program& program, int function, X x, More... more) {
  return tabulate<T, kWidth<X>>([&](int index) {
    const std::array<f64, 4> operands = {static_cast<f64>(lane(x, index)), static_cast<f64>(lane(more, index))...};
    const double result = program.host.maths[function](operands[0], operands[1], operands[2], operands[3]);
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(result < 0x1p63 ? static_cast<u64>(static_cast<i64>(result)) : static_cast<u64>(result));
    } else {
      return static_cast<T>(result);
    }
  });
}

// For terms.h. It rounds down, and is 0 unless the divisor is positive.
TEGULA_INLINE Index quotient(Index a, Index b) { return b <= 0 ? 0 : a / b - (a % b < 0); }

}  // namespace tegula::TEGULA_ISA::triton
