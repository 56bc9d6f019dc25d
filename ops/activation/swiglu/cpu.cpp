#include "activation/swiglu/kernel.h"
#include "simd/math.h"
#include "tile/elementwise.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

template <Activation Kind>
void activate_as(const ActivateParams& params) {
  if (params.up) {
    map_elements(params.out, [](F32 x, F32 up) { return simd::activate(Kind, x) * up; }, params.x, params.up);
  } else {
    map_elements(params.out, [](F32 x) { return simd::activate(Kind, x); }, params.x);
  }
}

}  // namespace

void activate(const ActivateParams& params) {
  switch (params.activation) {
    case Activation::gelu: return activate_as<Activation::gelu>(params);
    case Activation::gelu_tanh: return activate_as<Activation::gelu_tanh>(params);
    default: return activate_as<Activation::silu>(params);
  }
}

void swiglu(const SwigluParams& params) { activate_as<Activation::silu>({params.gate, params.up, params.out}); }

void swiglu_backward(const SwigluBackwardParams& params) {
  if (params.d_up) swiglu({params.gate, params.d_out, params.d_up});
  if (!params.d_gate) return;
  const auto d_gate = [](F32 gate, F32 up, F32 d_out) { return simd::silu_slope(gate) * up * d_out; };
  map_elements(params.d_gate, d_gate, params.gate, params.up, params.d_out);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(activate);
TEGULA_CPU_KERNEL(swiglu);
TEGULA_CPU_KERNEL(swiglu_backward);
