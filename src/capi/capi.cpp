// What Python calls through ctypes; see python/tegula/_native.py. No exception may leave these functions.

#include <atomic>
#include <exception>
#include <string>

#include "capi/probes.h"
#include "core/executor.h"
#include "core/scratch.h"
#include "gemm/gemm.h"

using namespace tegula;

extern "C" {

TEGULA_API const char* tegula_supported_isas() {
  static const std::string names = [] {
    std::string joined;
    for (const Isa isa : supported_isas()) joined.append(joined.empty() ? "" : ", ").append(name_of(isa));
    return joined;
  }();
  return names.c_str();
}

// Returns null, or why the set cannot be used. A null name settles the default, and must come before the other calls.
TEGULA_API const char* tegula_select_isa(const char* name) {
  thread_local std::string refusal;
  try {
    select_isa(name != nullptr ? name : name_of(active_isa()));
    return nullptr;
  } catch (const std::exception& error) {
    refusal = error.what();
    return refusal.c_str();
  }
}

TEGULA_API const char* tegula_active_isa() { return name_of(active_isa()); }
TEGULA_API Index tegula_panel_width() { return gemm::panel_width(); }
TEGULA_API bool tegula_has_matrix_unit(bool for_f16) { return has_matrix_unit(for_f16 ? DType::f16 : DType::bf16); }
TEGULA_API bool tegula_has_vnni() { return has_vnni(); }
TEGULA_API bool tegula_set_poisoning(bool on) { return set_poisoning(on); }
TEGULA_API Index tegula_scratch_peak() { return Scratch::peak_bytes(); }
TEGULA_API void tegula_reset_scratch_peak() { Scratch::reset_peak(); }

TEGULA_API Index tegula_fma_probe(Index iterations) {
#define TEGULA_FMA_PROBE(set, ...) set::multiply_add_in_registers,
  static constexpr PerIsa<Index (*)(Index)> kProbes = {TEGULA_FOR_EACH_ISA(TEGULA_FMA_PROBE, )};
  std::atomic<Index> operations{0};
  parallel_for(thread_count(), [&](Index) { operations += for_active_isa(kProbes)(iterations); });
  return operations;
}

TEGULA_API float tegula_read_probe(const float* values, Index count) {
#define TEGULA_READ_PROBE(set, ...) set::sum_from_memory,
  static constexpr PerIsa<float (*)(const float*, Index)> kProbes = {TEGULA_FOR_EACH_ISA(TEGULA_READ_PROBE, )};
  std::atomic<float> total{0};
  parallel_ranges(count, 1, [&](Range range) { total += for_active_isa(kProbes)(values + range.begin, range.size()); });
  return total;
}
}
