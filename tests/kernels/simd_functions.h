#pragma once

// src/simd and the inline parts of src/tile as functions over arrays, in a table for each instruction set. Only the
// tables are compiled for the wide sets: a test compiled that way would run wide instructions as it registered itself,
// whatever the CPU.

#include <cstdint>

#include "core/activation.h"
#include "core/isa.h"
#include "core/tensor_view.h"

namespace tegula::test {

struct SimdFunctions {
  // `count` must be a multiple of `lanes`.
  using Unary = void (*)(float* out, const float* x, Index count);
  using Widen = void (*)(float* out, const std::uint16_t* x, Index count);
  using Round = void (*)(std::uint16_t* out, const float* x, Index count);
  // These take one vector.
  using Binary = void (*)(float* out, const float* a, const float* b);
  using Partial = void (*)(void* destination, const void* source, Index count);

  Index lanes;
  bool has_bf16_instructions;
  Unary exp, log, sigmoid, tanh, softplus, silu, gelu, gelu_tanh, sqrt, abs;
  Unary silu_slope;
  Widen from_bf16, from_f16;
  Round to_bf16, to_f16;
  Binary min, max, with_sign_of, times_power_of_two;
  Partial load_first_floats, load_first_halves, store_first_floats, store_first_halves;
  void (*fma)(float* c, const float* a, const float* b);
  void (*activate)(float* out, const float* x, Activation activation);
  void (*lane_numbers)(float* out);
  float (*sum)(const float* x);
  void (*sums)(float* out, const float* square);
  void (*transpose)(void* square);
  float (*dot_rows)(const float* a, const float* b, Index length);
  Index (*nonzero_length)(const float* row, Index length);
  // One packet of 32 values, from or to the first row of a matrix.
  void (*load_packet)(float* packet, const MatrixView& matrix, Index col);
  void (*store_packet)(const MatrixView& matrix, Index col, const float* packet);
};

}  // namespace tegula::test

#define TEGULA_DECLARE_SIMD_FUNCTIONS(set, ...)    \
  namespace tegula::set {                          \
  extern const test::SimdFunctions simd_functions; \
  }
TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_SIMD_FUNCTIONS, )
#undef TEGULA_DECLARE_SIMD_FUNCTIONS

namespace tegula::test {

inline const SimdFunctions& simd() {
#define TEGULA_SIMD_FUNCTIONS(set, ...) &set::simd_functions,
  static constexpr PerIsa<const SimdFunctions*> kTables = {TEGULA_FOR_EACH_ISA(TEGULA_SIMD_FUNCTIONS, )};
  return *for_active_isa(kTables);
}

}  // namespace tegula::test
