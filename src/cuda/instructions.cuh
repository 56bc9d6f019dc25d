#pragma once

// The only file with PTX. Everything here exists from sm_80 on. The tests' emulator replaces it, so kernels use nothing
// of CUDA's but this, <cmath>, the built-in indices, __syncthreads, __syncwarp and the casts between float and bits.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

#include "core/api.h"
#include "core/index.h"
#include "cuda/words.cuh"

#define TEGULA_DEVICE __device__ __forceinline__

// The device compiler spells it differently.
#undef TEGULA_UNROLL
#define TEGULA_UNROLL _Pragma("unroll")
#define TEGULA_NO_UNROLL _Pragma("unroll 1")

namespace tegula::cuda {

// Two values of a half type travel in a word, the first in its low bits. Narrowing rounds to nearest.

TEGULA_DEVICE Word pack_bf16(float first, float second) {
  Word pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

TEGULA_DEVICE Word pack_f16(float first, float second) {
  Word pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

TEGULA_DEVICE Pair unpack_f16(Word pair) {
  const float2 values = __half22float2(reinterpret_cast<const __half2&>(pair));
  return {values.x, values.y};
}

// The greater of two unsigned 16-bit numbers, in each half.
TEGULA_DEVICE Word max_halves(Word a, Word b) { return __vmaxu2(a, b); }

// Good to one unit in the last place. Denormals, going in or coming out, are zero.
TEGULA_DEVICE float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// 2^x, good to two units in the last place. A denormal result is zero.
TEGULA_DEVICE float power_of_two(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// global + count. Left to itself, the compiler works out each address of an unrolled loop afresh, under its condition.
template <class T>
TEGULA_DEVICE T* advanced(T* global, Index count) {
  asm("add.s64 %0, %0, %1;" : "+l"(global) : "l"(count * Index{sizeof(T)}));
  __builtin_assume(__isGlobal(global));
  return global;
}

// Every lane of the warp must take part in a shuffle, a matrix load or a product.

TEGULA_DEVICE float from_lane(float value, int lane) { return __shfl_sync(~0u, value, lane); }
TEGULA_DEVICE float from_lane_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// The block's dynamic shared memory, aligned to 16 bytes. Kernels declare no other.
template <class T>
TEGULA_DEVICE T* shared_memory() {
  extern __shared__ __align__(16) std::byte memory[];  // NOLINT(modernize-avoid-c-arrays)
  return reinterpret_cast<T*>(memory);
}

TEGULA_DEVICE Word shared_address(const void* pointer) { return static_cast<Word>(__cvta_generic_to_shared(pointer)); }

// Starts copying 16 aligned bytes to shared memory. Unless `is_real`, it reads nothing and writes zeros.
TEGULA_DEVICE void copy_async(void* shared, const void* global, bool is_real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global),
               "r"(is_real ? 16 : 0)
               : "memory");
}

// Waits for this thread's own copies.
TEGULA_DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

TEGULA_DEVICE void prefetch(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// Lives in shared memory, and lets some threads wait for others that go on. A phase ends once `count` threads have
// arrived, and then the next begins.
class alignas(8) Barrier {
 public:
  TEGULA_DEVICE void initialise(int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(count) : "memory");
  }

  TEGULA_DEVICE void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(this)) : "memory");
  }

  // Waits for the end of a phase, which must be the current one or the one before it. Only its parity matters.
  TEGULA_DEVICE void await(int phase) {
#if __CUDA_ARCH__ >= 900
#define TEGULA_TEST_PHASE "mbarrier.try_wait"
#else
#define TEGULA_TEST_PHASE "mbarrier.test_wait"
#endif
    for (Word ended = 0; ended == 0;) {
      asm volatile("{ .reg .pred p; " TEGULA_TEST_PHASE ".parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                   : "=r"(ended)
                   : "r"(shared_address(this)), "r"(phase & 1)
                   : "memory");
    }
#undef TEGULA_TEST_PHASE
  }

 private:
  [[maybe_unused]] std::uint64_t state_;
};

// Loads four 8 x 8 matrices of halves from shared memory. Lane 8 m + r points to row r of matrix m, and word m of lane
// 4 r + c receives columns 2 c and 2 c + 1 of that row.
TEGULA_DEVICE Words<4> load_matrices(const void* row) {
  Words<4> m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
  return m;
}

// The same, with each matrix transposed.
TEGULA_DEVICE Words<4> load_transposed_matrices(const void* row) {
  Words<4> m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
  return m;
}

// c [16, 8] += a [16, 16] b' for b [8, 16], in fp16 on the tensor cores. The words of a and b are 8 x 8 matrices as
// load_matrices gives them, a's in column order. Lane 4 r + c holds columns 2 c and 2 c + 1 of c's rows r and r + 8.
// Products are exact, but the sum is rounded towards zero.
TEGULA_DEVICE void mma(Floats<4>& c, const Words<4>& a, Word b_left, Word b_right) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
}

}  // namespace tegula::cuda
