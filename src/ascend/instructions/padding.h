#pragma once

#include "ascend/compute/step.h"
#include "tegula/ascend/half.h"

namespace tegula::ascend {

// The bits of the greatest or least value of a type, which is infinite for floats.
constexpr std::uint64_t extreme_of(Type type, bool is_greatest) {
  const std::uint64_t sign = std::uint64_t{1} << (8 * size_of(type) - 1);
  if (is_float(type)) {
    const std::uint64_t infinity = type == Type::f32   ? 0x7f800000
                                   : type == Type::f16 ? half::kInfinity
                                                       : bfloat16_t::kInfinity;
    return is_greatest ? infinity : infinity | sign;
  }
  if (is_signed_integer(type)) return is_greatest ? sign - 1 : sign;
  return is_greatest ? ~std::uint64_t{} : 0;
}

inline Step padding_step(const View& to, Pad pad) {
  const std::uint64_t bits = pad == Pad::zero ? 0 : extreme_of(to.type, pad == Pad::max);
  Step step = Step::copy(to, View::constant(to.type, &bits, to.rows.size, to.cols.size));
  step.padding = pad;
  return step;
}

}  // namespace tegula::ascend
