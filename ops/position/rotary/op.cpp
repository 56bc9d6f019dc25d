#include <string>

#include "position/rotary/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

void check_table(Call& call, const Tensor& cos, const Tensor& x, bool has_positions) {
  call.expect_floats("cos", cos);
  const Index batch = x.dim() == 4 ? x.size(0) : 1;
  const Index length = x.size(-3);
  const auto refuse = [&](const std::string& requirement) { call.refuse("cos", requirement, to_text(shape_of(cos))); };
  if (has_positions) {
    if (cos.dim() != 2) refuse("[P, R / 2] when positions are given");
  } else if (cos.dim() == 2) {
    if (cos.size(0) < length) refuse("[P, R / 2] with a row for each of " + std::to_string(length) + " tokens");
  } else if (cos.dim() != 3 || (cos.size(0) != batch && cos.size(0) != 1) || cos.size(1) != length) {
    refuse("[P, R / 2], or [" + std::to_string(batch) + " or 1, " + std::to_string(length) + ", R / 2]");
  }
  if (2 * cos.size(-1) > x.size(-1)) refuse("at most half as wide as x's " + std::to_string(x.size(-1)) + " channels");
}

// With a batch dimension in front, whose stride is 0 if the tensor has none or one for all.
TensorView batched(const Tensor& tensor, int rank) {
  TensorView view = Call::view(tensor);
  if (view.rank < rank) return view.unsqueezed(0);
  if (view.sizes[0] == 1) view.strides[0] = 0;
  return view;
}

Tensor apply_rotary(const Tensor& x, const Tensor& cos, const Tensor& sin, const OptionalTensor& positions,
                    bool interleaved) {
  Call call("apply_rotary");
  call.expect_floats("x", x);
  const Shape shape = shape_of(x);
  if (shape.size() != 3 && shape.size() != 4) call.refuse("x", "[B, S, H, D] or [T, H, D]", to_text(shape));
  check_table(call, cos, x, positions.has_value());
  call.expect_floats("sin", sin);
  call.expect_shape("sin", sin, shape_of(cos));
  if (positions) {
    call.expect_integers("positions", *positions);
    call.expect_shape("positions", *positions, Shape(shape.begin(), shape.end() - 2));
  }
  Tensor out = Call::empty(shape, Call::dtype_of(x));
  Call::launch(tegula::apply_rotary, {batched(x, 4), batched(cos, 3), batched(sin, 3),
                                      positions ? batched(*positions, 2) : TensorView{}, batched(out, 4), interleaved});
  return out;
}

TEGULA_OPERATOR(apply_rotary,
                "(Tensor x, Tensor cos, Tensor sin, *, Tensor? positions=None, bool interleaved=False) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
