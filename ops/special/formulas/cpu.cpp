#include "core/flush_denormals.h"
#include "special/formulas/cpu_value.h"
#include "special/formulas/formulas.h"
#include "special/formulas/kernel.h"
#include "tile/elementwise.h"

namespace tegula::TEGULA_ISA {
namespace {

using formulas::In;

constexpr Index kLookAhead = 2048;

// The lanes past the end are zeros, since a stray degree could make a long loop.
template <class Function>
[[gnu::noinline]] void evaluate(float* out, Index count, const float* x, const float* y, Function function) {
  for (Index at = 0; at < count; at += simd::kLanes) {
    simd::prefetch(x + at, kLookAhead), simd::prefetch(out + at, kLookAhead);
    const simd::I32 is_real = simd::lane_numbers() < static_cast<float>(count - at);
    simd::store(out + at, function(simd::load(x + at), is_real ? simd::load(y + at) : simd::F32{}));
  }
}

void evaluate(Formula formula, float* out, Index count, const float* x, const float* y) {
  // A logarithm tells a denormal from zero.
  const FlushDenormals kept(false);
  switch (formula) {
#define TEGULA_ONE(name) \
  case Formula::name: return evaluate(out, count, x, y, [](In first, In /*second*/) { return formulas::name(first); });
#define TEGULA_TWO(name, argument) \
  case Formula::name:              \
    return evaluate(out, count, x, y, [](In first, In second) { return formulas::name(first, second); });
    TEGULA_FORMULAS(TEGULA_ONE, TEGULA_TWO)
  }
}

}  // namespace

// Arithmetic bounds nearly all of these, so each is compiled for dense floats alone.
void apply_formula(const FormulaParams& params) {
  const auto function = [&](float* out, Index count, const float* x, const auto*... y) {
    evaluate(params.formula, out, count, x, std::array{x, y...}.back());
  };
  params.y ? map_blocks(params.out, function, params.x, params.y) : map_blocks(params.out, function, params.x);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(apply_formula);
