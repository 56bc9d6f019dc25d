#pragma once

// The only file that calls the CUDA runtime. The tests' emulator replaces it.

#include <cuda_runtime.h>

#include <array>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "core/launcher.h"
#include "cuda/queue.h"

namespace tegula::cuda {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("tegula: CUDA: ") + cudaGetErrorString(status));
}

inline Limits limits_of(const Queue& queue) {
  Limits limits;
  check(cudaDeviceGetAttribute(&limits.multiprocessors, cudaDevAttrMultiProcessorCount, queue.device()));
  check(cudaDeviceGetAttribute(&limits.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, queue.device()));
  return limits;
}

// An empty grid does nothing.
template <class... Args>
void launch(Queue& queue, void (*kernel)(Args...), const Grid& grid, std::type_identity_t<Args>... args) {
  constexpr int kSharedBytesUnasked = 48 * 1024;
  if (grid.blocks == 0) return;
  if (grid.blocks > std::numeric_limits<int>::max()) check(cudaErrorInvalidConfiguration);
  if (grid.shared_bytes > kSharedBytesUnasked) {
    // Always the most, so that another thread's launch cannot lower it under this one.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limits_of(queue).shared_bytes));
  }
  std::array<void*, sizeof...(Args)> addresses{&args...};
  check(cudaLaunchKernel(kernel, dim3(grid.blocks), dim3(grid.threads), addresses.data(), grid.shared_bytes,
                         static_cast<cudaStream_t>(queue.stream())));
}

}  // namespace tegula::cuda

// Follows the definition of tegula::cuda::NAME(params, queue), at global scope.
#define TEGULA_CUDA_KERNEL(name) \
  [[maybe_unused]] static const auto name##_on_cuda = (::tegula::name.cuda = ::tegula::cuda::name)
