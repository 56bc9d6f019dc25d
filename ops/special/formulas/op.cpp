#include "special/formulas/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

using torch::headeronly::ScalarType;

Tensor of_one(const char* name, Formula formula, const Tensor& input) {
  Call call(name);
  call.expect_floats("input", input);
  Tensor out = Call::empty(shape_of(input), Call::dtype_of(input));
  const auto views = call.elements({input, out});
  Call::launch(apply_formula, {formula, views[0], {}, views[1]});
  return out;
}

// Python has broadcast them.
Tensor of_two(const char* name, Formula formula, const Tensor& input, const char* second, const Tensor& other,
              ScalarType dtype) {
  Call call(name);
  call.expect_floats("input", input);
  call.expect_floats(second, other, shape_of(input));
  Tensor out = Call::empty(shape_of(input), call.float_type("dtype", dtype));
  const auto views = call.elements({input, other, out});
  Call::launch(apply_formula, {formula, views[0], views[1], views[2]});
  return out;
}

#define TEGULA_ONE(name)                                                           \
  Tensor name(const Tensor& input) { return of_one(#name, Formula::name, input); } \
  TEGULA_OPERATOR(name, "(Tensor input) -> Tensor");
#define TEGULA_TWO(name, second)                                            \
  Tensor name(const Tensor& input, const Tensor& other, ScalarType dtype) { \
    return of_two(#name, Formula::name, input, #second, other, dtype);      \
  }                                                                         \
  TEGULA_OPERATOR(name, "(Tensor input, Tensor other, ScalarType dtype) -> Tensor");
TEGULA_FORMULAS(TEGULA_ONE, TEGULA_TWO)

}  // namespace
}  // namespace tegula::bridge
