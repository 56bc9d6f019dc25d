#include "capi/probes.h"

#include <array>

#include "simd/vector.h"

namespace tegula::TEGULA_ISA {

using simd::F32;
using simd::kLanes;

Index multiply_add_in_registers(Index iterations) {
  constexpr int kChains = simd::kRegisters * 3 / 4;
  // Volatile, so that the compiler can neither foresee the result nor drop it.
  volatile float opaque = 0.5f;
  const F32 factor = simd::broadcast(opaque);
  std::array<F32, kChains> chains;
  TEGULA_UNROLL for (F32& chain : chains) chain = simd::broadcast(opaque);
  for (Index iteration = 0; iteration < iterations; ++iteration) {
    TEGULA_UNROLL for (F32& chain : chains) chain = simd::fma(chain, factor, factor);
  }
  TEGULA_UNROLL for (const F32& chain : chains) opaque = simd::sum(chain);
  return iterations * kChains * kLanes * 2;
}

float sum_from_memory(const float* values, Index count) {
  // One core reads several streams faster than one.
  constexpr int kStreams = 4;
  const Index length = count / kStreams / kLanes * kLanes;
  std::array<F32, kStreams> sums{};
  for (Index index = 0; index < length; index += kLanes) {
    TEGULA_UNROLL for (int stream = 0; stream < kStreams; ++stream) {
      simd::prefetch(values + stream * length + index, 4096);
      sums[stream] += simd::load(values + stream * length + index);
    }
  }
  float total = simd::sum(sums[0] + sums[1] + sums[2] + sums[3]);
  for (Index index = kStreams * length; index < count; ++index) total += values[index];
  return total;
}

}  // namespace tegula::TEGULA_ISA
