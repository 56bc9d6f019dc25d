#include "core/isa.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tegula {
namespace {

#ifdef __x86_64__

struct Cpuid {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

  Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }
};

bool bit(unsigned word, int position) { return (word >> position & 1) != 0; }

Isa fastest_isa() {
  // These also ask whether the operating system saves the registers.
  __builtin_cpu_init();
  const bool f16c = bit(Cpuid(1, 0).ecx, 29);
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !f16c) return Isa::baseline;
#ifdef TEGULA_EMULATE_AVX512
  return Isa::avx512_bf16;
#else
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return Isa::avx2;
  }
  return bit(Cpuid(7, 1).eax, 5) ? Isa::avx512_bf16 : Isa::avx512;
#endif
}

bool cpu_has_vnni(Isa isa) {
  // Asking the CPU takes microseconds in a virtual machine.
  static const bool for_avx2 = bit(Cpuid(7, 1).eax, 4);
#ifdef TEGULA_EMULATE_AVX512
  const bool for_avx512 = true;
#else
  static const bool for_avx512 = bit(Cpuid(7, 0).ecx, 11);
#endif
  return isa == Isa::avx2 ? for_avx2 : isa >= Isa::avx512 && for_avx512;
}

#else

Isa fastest_isa() { return Isa::neon; }
bool cpu_has_vnni(Isa /*isa*/) { return false; }

#endif

Isa parse(std::string_view name) {
  std::string choices;
  for (const Isa isa : supported_isas()) {
    if (name == name_of(isa)) return isa;
    choices.append(choices.empty() ? "" : ", ").append(name_of(isa));
  }
  throw std::invalid_argument("tegula: TEGULA_ISA must be an instruction set that this CPU runs (" + choices +
                              "), got '" + std::string(name) + "'");
}

std::atomic<Isa> active{Isa::count};

std::atomic<bool>& vnni_is_allowed() {
  static std::atomic<bool> allowed = [] {
    const char* setting = std::getenv("TEGULA_VNNI");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return allowed;
}

}  // namespace

const char* name_of(Isa isa) {
#define TEGULA_ISA_NAME(set, ...) #set,
  static constexpr PerIsa<const char*> kNames = {TEGULA_FOR_EACH_ISA(TEGULA_ISA_NAME, )};
  return kNames[static_cast<std::size_t>(isa)];
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> sets;
  for (int index = 0, last = static_cast<int>(fastest_isa()); index <= last; ++index) {
    sets.push_back(static_cast<Isa>(index));
  }
  return sets;
}

Isa active_isa() {
  if (active.load(std::memory_order_relaxed) == Isa::count) {
    const char* forced = std::getenv("TEGULA_ISA");
    active = forced != nullptr && *forced != '\0' ? parse(forced) : fastest_isa();
  }
  return active.load(std::memory_order_relaxed);
}

void select_isa(std::string_view name) { active = parse(name); }

bool has_vnni() { return vnni_is_allowed() && cpu_has_vnni(active_isa()); }

bool allow_vnni(bool allowed) { return vnni_is_allowed().exchange(allowed); }

bool has_matrix_unit([[maybe_unused]] DType dtype) {
#ifdef __x86_64__
  if (dtype == DType::bf16) return bit(Cpuid(7, 0).edx, 22);
  if (dtype == DType::f16) return bit(Cpuid(7, 1).eax, 21);
#endif
  return false;
}

Index l2_cache_bytes() {
  // Some systems report 0, and some a cache that several cores share.
  constexpr Index kLeast = Index{256} << 10;
  constexpr Index kTypical = Index{512} << 10;
  constexpr Index kMost = Index{2} << 20;
  static const Index reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? std::clamp(reported, kLeast, kMost) : kTypical;
}

}  // namespace tegula
