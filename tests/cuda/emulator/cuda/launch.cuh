#pragma once

// src/cuda/launch.cuh for the CPU.

#include <stdexcept>
#include <type_traits>

#include "block.h"
#include "core/launcher.h"
#include "cuda/queue.h"

namespace tegula::emulator {

bool register_launcher(const char* kernel, void (*launcher)(const void* params, cuda::Queue& queue));

template <class Params>
void call(void (*launcher)(const Params&, cuda::Queue&), const void* params, cuda::Queue& queue) {
  launcher(*static_cast<const Params*>(params), queue);
}

}  // namespace tegula::emulator

namespace tegula::cuda {

Limits limits_of(const Queue& queue);

template <class... Args>
void launch(Queue& queue, void (*kernel)(Args...), const Grid& grid, std::type_identity_t<Args>... args) {
  static_assert((sizeof(Args) + ...) <= 4096, "more than a kernel's arguments may take");
  if (grid.blocks == 0) return;
  if (grid.threads <= 0 || grid.threads > 1024 || grid.threads % kWarp != 0 ||
      grid.shared_bytes > limits_of(queue).shared_bytes) {
    throw std::runtime_error("the emulator found a block that a GPU would refuse");
  }
  emulator::run(grid, [&] { kernel(args...); });
}

}  // namespace tegula::cuda

#define TEGULA_CUDA_KERNEL(name)                                                                          \
  [[maybe_unused]] static const bool name##_on_cuda =                                                     \
      ::tegula::emulator::register_launcher(#name, [](const void* params, ::tegula::cuda::Queue& queue) { \
        ::tegula::emulator::call(::tegula::cuda::name, params, queue);                                    \
      })
