#include "gemm/manifest.h"

#include <cstddef>

// The generator defines these.
#define TEGULA_DECLARE_GEMM_INSTANCES(set, ...)                \
  namespace tegula::set {                                      \
  extern const std::span<const gemm::Instance> gemm_instances; \
  }
TEGULA_FOR_EACH_ISA(TEGULA_DECLARE_GEMM_INSTANCES, )

namespace tegula::gemm {
namespace {

bool has_type(const Operand& operand, DType dtype) { return operand.dtype ? *operand.dtype == dtype : is_float(dtype); }
bool has_layout(const Operand& operand, Layout layout) {
  return operand.layout == Layout::any || operand.layout == layout;
}

const char* mismatch(const Instance& instance, const Problem& problem) {
  if (instance.family == manifest().back().family) return nullptr;
  if (instance.family->slicing != problem.slicing) {
    return problem.slicing == Slicing::none ? "the product has no groups" : "it does not take groups of this kind";
  }
  if (!has_type(instance.a, problem.a.dtype)) return "a has another type";
  if (!has_type(instance.b, problem.b.dtype)) return "b has another type";
  if (!has_type(instance.c, problem.c.dtype)) return "c has another type";
  if (!has_layout(instance.a, layout_of(problem.a))) return "a has another layout";
  if (!has_layout(instance.b, layout_of_b(problem))) return "b has another layout";
  return has_layout(instance.c, layout_of(problem.c)) ? nullptr : "c has another layout";
}

}  // namespace

bool Instance::takes(const Problem& problem) const { return mismatch(*this, problem) == nullptr; }

const char* Instance::refusal(const Problem& problem) const {
  const char* reason = mismatch(*this, problem);
  return reason != nullptr ? reason : family->refusal(*this, problem);
}

Index Instance::workspace(const Problem& problem) const {
  return problem.is_empty() ? 0 : family->workspace(*this, problem);
}

void Instance::run(const Problem& problem) const {
  if (!problem.is_empty()) family->run(*this, problem);
}

std::span<const Instance> manifest(Isa isa) {
#define TEGULA_GEMM_INSTANCES(set, ...) &set::gemm_instances,
  static constexpr PerIsa<const std::span<const Instance>*> kLists = {TEGULA_FOR_EACH_ISA(TEGULA_GEMM_INSTANCES, )};
  return *kLists[static_cast<std::size_t>(isa)];
}

}  // namespace tegula::gemm
