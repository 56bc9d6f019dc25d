#pragma once

// bisheng reads a kernel's file for each kind of core, and then for the host, where the vendor's library declares no
// tiles. So a file keeps all but this header and its arguments within `#ifdef __CCE_AICORE__`.

#include <runtime/rt.h>

#include <pto/pto-inst.hpp>

#include "npu/matrix.h"

namespace tegula::npu {

#ifdef __DAV_C310__
inline constexpr bool kIsA5 = true;
#else
inline constexpr bool kIsA5 = false;
#endif
#ifdef __DAV_CUBE__
inline constexpr bool kOnCube = true;
#else
inline constexpr bool kOnCube = false;
#endif
#ifdef __DAV_VEC__
inline constexpr bool kOnVector = true;
#else
inline constexpr bool kOnVector = false;
#endif

enum class Kind : std::uint8_t { vector, cube, mixed };

AICORE constexpr bool runs_here(Kind kind) {
  return (kOnVector && kind != Kind::cube) || (kOnCube && kind != Kind::vector);
}

// Where A2/A3 keeps the flags between cores.
inline std::uint64_t address_of_signals(Kind kind) {
  std::uint64_t address = 0;
  std::uint32_t bytes = 0;
  if (kind == Kind::mixed && !kIsA5) rtGetC2cCtrlAddr(&address, &bytes);
  return address;
}

}  // namespace tegula::npu

// clang-format off
#ifdef __clang_analyzer__
#define TEGULA_ON_CORES(blocks, stream)
#else
#define TEGULA_ON_CORES(blocks, stream) <<<blocks, nullptr, stream>>>
#endif

#ifdef __CCE_AICORE__
#define TEGULA_KERNEL_BODY(kind, name)                             \
  if constexpr (tegula::npu::runs_here(tegula::npu::Kind::kind)) { \
    tegula::npu::start_core<tegula::npu::Kind::kind>(signals);     \
    tegula::npu::name(arguments);                                  \
  }                                                                \
  static_assert(true)
#else
#define TEGULA_KERNEL_BODY(kind, name) static_assert(true)
#endif

// Ends a kernel's file, at global scope. Makes tegula::npu::NAME(const Arguments&) the file's kernel. The build reads
// `kind` from the text: vector, cube or mixed.
#define TEGULA_ASCEND_KERNEL(kind, name, Arguments)                                                        \
  __global__ AICORE void name([[maybe_unused]] tegula::npu::Arguments arguments,                           \
                              [[maybe_unused]] std::uint64_t signals) {                                    \
    TEGULA_KERNEL_BODY(kind, name);                                                                        \
  }                                                                                                        \
  extern "C" void tegula_launch([[maybe_unused]] std::uint32_t blocks, [[maybe_unused]] void* stream,      \
                                const void* arguments) {                                                   \
    name TEGULA_ON_CORES(blocks, stream)(*static_cast<const tegula::npu::Arguments*>(arguments),           \
                                         tegula::npu::address_of_signals(tegula::npu::Kind::kind));        \
  }                                                                                                        \
  static_assert(true)
// clang-format on
