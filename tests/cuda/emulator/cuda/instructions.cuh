#pragma once

// src/cuda/instructions.cuh for the CPU, with the built-ins that kernels may use. That file says what each one does.

#include <bit>
#include <cmath>

#include "block.h"
#include "core/api.h"
#include "cuda/words.cuh"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define threadIdx ::tegula::emulator::places().thread
#define blockIdx ::tegula::emulator::places().block
#define blockDim ::tegula::emulator::places().threads
#define gridDim ::tegula::emulator::places().blocks

#define TEGULA_DEVICE inline
#undef TEGULA_UNROLL
#define TEGULA_UNROLL
#define TEGULA_NO_UNROLL

namespace tegula::cuda {

inline float __uint_as_float(Word bits) { return std::bit_cast<float>(bits); }
inline Word __float_as_uint(float value) { return std::bit_cast<Word>(value); }
inline void __syncthreads() { emulator::sync_block(); }
void __syncwarp();
// NOLINTEND(bugprone-reserved-identifier)

inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

Word pack_bf16(float first, float second);
Word pack_f16(float first, float second);
Pair unpack_f16(Word pair);
Word max_halves(Word a, Word b);
float reciprocal(float x);
float power_of_two(float x);

template <class T>
T* advanced(T* global, Index count) {
  return global + count;
}

float from_lane(float value, int lane);
inline float from_lane_xor(float value, int mask) { return from_lane(value, static_cast<int>(threadIdx.x) ^ mask); }

template <class T>
T* shared_memory() {
  return reinterpret_cast<T*>(emulator::shared_memory());
}

void copy_async(void* shared, const void* global, bool is_real);
void await_copies();
inline void prefetch(const void* /*global*/) {}

class alignas(8) Barrier {
 public:
  void initialise(int count) {
    count_ = absent_ = static_cast<std::int16_t>(count);
    phase_ = 0;
  }

  void arrive() {
    if (--absent_ > 0) return;
    absent_ = count_;
    ++phase_;
  }

  void await(int phase) {
    emulator::await([&] { return (phase_ & 1) != (phase & 1); });
  }

 private:
  std::int16_t count_;
  std::int16_t absent_;
  int phase_;
};

Words<4> load_matrices(const void* row);
Words<4> load_transposed_matrices(const void* row);
void mma(Floats<4>& c, const Words<4>& a, Word b_left, Word b_right);

}  // namespace tegula::cuda
