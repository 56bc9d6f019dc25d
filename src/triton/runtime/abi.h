#pragma once

// What a compiled Triton kernel and libtegula_triton.so agree on. A kernel links to nothing, and calls through `Host`.

#include <cstdint>

#include "core/index.h"

namespace tegula::triton {

// Integers have no sign; their operations do.
enum class Scalar : std::uint8_t { i1, i8, i16, i32, i64, f8e4m3, f8e5m2, f16, bf16, f32, f64, pointer };

constexpr Index bytes_of(Scalar type) { return "\1\1\2\4\10\1\1\2\2\4\10\10"[static_cast<int>(type)]; }
constexpr bool is_float(Scalar type) { return type > Scalar::i64 && type < Scalar::pointer; }
constexpr bool is_narrow_float(Scalar type) { return type > Scalar::i64 && type < Scalar::f32; }

struct Axis {
  Index size;
  Index stride;      // in bytes
  Index begin, end;  // of the lanes that are not masked off; they may lie outside the axis
};

// The lanes of one load, store or atomic, in row-major order. An address is `base` plus the strides, unless there are
// `pointers`. A lane is active if it is within the range of each axis and, if there is a `mask`, set in that.
struct Access {
  int site;  // where the kernel's source has it
  Scalar type;
  int rank;
  Axis* axes;
  Index base = 0;
  const Index* pointers = nullptr;
  const std::int8_t* mask = nullptr;
};

// Guesses where a load or store will go next, for prefetches alone. It may therefore start with any values.
struct Stream {
  Index last, next, row_stride;

  [[gnu::always_inline]] void follow(const Access& access) {
    next = 2 * access.base - last;
    last = access.base;
    row_stride = access.axes[0].stride;
  }
};

// Where a tile's elements are, and the addresses that they take up if that is in a tensor.
struct Lease {
  void* data;
  Index begin, end;
};

// Which tiles may stay where they lie, in place of a copy.
enum class Borrowing : std::uint8_t { none, dense_rows, any_strides };

// The first ten are Triton's numbers.
enum class Atomic : std::uint8_t {
  bit_and = 1,
  bit_or,
  bit_xor,
  add,
  fadd,
  max,
  min,
  umax,
  umin,
  exchange,
  cas,
  load,
  poll
};

struct Matrix {
  const void* data;
  Index row_stride, col_stride;
};

// An operand of tl.dot_scaled, as [rows, depth] once it is unpacked.
struct ScaledMatrix {
  Matrix codes;
  int format;  // Triton's number
  bool is_packed_along_depth;
  const void* scales;  // dense [rows, groups]; optional
  Scalar scale_type;
  Index groups;
};

struct Program;

// Tiles are dense unless it says otherwise. Each function may throw.
struct Host {
  // Inactive lanes get `fill`, or if that is null keep what `buffer` has. `strides` gets the result's, in elements.
  Lease (*load)(const Program&, const Access&, void* buffer, const void* fill, Borrowing, Index* strides);
  // Where to compute what will be stored: in place if that is safe from `sources`, and otherwise in `buffer`, which
  // must then go to `store`.
  void* (*begin_store)(const Program&, const Access&, void* buffer, const Lease* sources, int count, Index* strides);
  void (*store)(const Program&, const Access&, const void* values);
  // `expected` is for cas, and for poll it is a time limit in nanoseconds.
  void (*atomic)(const Program&, const Access&, Atomic, const void* values, const void* expected, void* results);
  // c = a b + addend, which is optional. They are int32 for int8 operands, double for doubles, and otherwise float.
  void (*dot)(void* c, Scalar operands, Matrix a, Matrix b, const void* addend, Index m, Index n, Index k);
  void (*unscale)(float* result, const ScaledMatrix&, Index rows, Index depth);
  void (*check)(const Program&, int site, Index address, Index bytes, bool writes);
  void (*fail)(const Program&, int site);
  void (*print)(const Program&, int site, Scalar type, bool is_signed, bool in_hex, const void* values, int rank,
                const Index* shape);
  // By the place of a name in host/maths.h.
  double (*const* maths)(double, double, double, double);
};

struct Launch;

// One instance of a kernel.
struct Program {
  const Host& host;
  const Launch& launch;
  const std::uint64_t* arguments;  // each in the low bytes of its word
  char* arena;                     // for its tiles, aligned to a cache line
  bool is_checked;
  // NOLINTBEGIN(modernize-avoid-c-arrays): kernels compile faster with no library
  std::int32_t id[3];
  std::int32_t grid[3];
  // NOLINTEND(modernize-avoid-c-arrays)
};

using Entry = void(const Program&);

}  // namespace tegula::triton
