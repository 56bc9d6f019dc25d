#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/api.h"
#include "core/dtype.h"

// Vector code is compiled once for each instruction set, with TEGULA_ISA naming its namespace. X(set, operator_set,
// ...) lists them, slowest first. bf16 instructions matter only inside libtegula, so operators have no copy of their
// own for them. cmake/instruction_sets.cmake holds the compiler flags.
#ifdef __x86_64__
#define TEGULA_FOR_EACH_ISA(X, ...)  \
  X(baseline, baseline, __VA_ARGS__) \
  X(avx2, avx2, __VA_ARGS__)         \
  X(avx512, avx512, __VA_ARGS__)     \
  X(avx512_bf16, avx512, __VA_ARGS__)
#elif defined(__aarch64__)
#define TEGULA_FOR_EACH_ISA(X, ...) X(neon, neon, __VA_ARGS__)
#else
#error "Tegula runs on x86-64 and aarch64"
#endif

namespace tegula {

#define TEGULA_ISA_ENUMERATOR(set, ...) set,
enum class Isa : std::uint8_t { TEGULA_FOR_EACH_ISA(TEGULA_ISA_ENUMERATOR, ) count };
#undef TEGULA_ISA_ENUMERATOR

template <class T>
using PerIsa = std::array<T, static_cast<std::size_t>(Isa::count)>;

TEGULA_API const char* name_of(Isa isa);

// The sets that this CPU and its operating system run, slowest first.
TEGULA_API std::vector<Isa> supported_isas();

// Until one is selected, this is the set that the variable TEGULA_ISA names, or else the fastest.
TEGULA_API Isa active_isa();

// Switches the whole process, so no kernel may be running. Throws if this CPU cannot run the set.
TEGULA_API void select_isa(std::string_view name);

template <class T>
const T& for_active_isa(const PerIsa<T>& choices) {
  return choices[static_cast<std::size_t>(active_isa())];
}

// Whether int8 products use the active set's dot product of bytes, which only some CPUs with AVX2 or AVX-512 have.
// TEGULA_VNNI=0 forbids it, and so does `allow_vnni`, which returns the previous setting. No kernel may be running.
TEGULA_API bool has_vnni();
TEGULA_API bool allow_vnni(bool allowed);

// Whether the CPU multiplies this type on a matrix unit (AMX), which PyTorch drives and we do not.
TEGULA_API bool has_matrix_unit(DType dtype);

// The size of one core's second-level cache, to which block sizes answer.
TEGULA_API Index l2_cache_bytes();

}  // namespace tegula
