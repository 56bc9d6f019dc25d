#include <string>
#include <tuple>

#include "core/number_text.h"
#include "statistics/caffe2/kernel.h"
#include "torch/folded.h"

namespace tegula::bridge {
namespace {

float* float_in(const Tensor& scalar) { return static_cast<float*>(Call::view(scalar).data); }

Index count_channels(Call& call, const Tensor& x) {
  call.expect_floats("X", x);
  if (x.dim() < 2) call.refuse("X", "[N, C, ...]", to_text(shape_of(x)));
  return x.size(1);
}

TensorView one_element(Call& call, const char* name, const Tensor& tensor) {
  call.expect_floats(name, tensor);
  if (tensor.numel() != 1) call.refuse(name, "of one element", to_text(shape_of(tensor)));
  return call.flat(tensor);
}

Tensor c2_accuracy(const Tensor& predictions, const Tensor& labels, Index top_k) {
  Call call("c2_accuracy");
  call.expect_floats("predictions", predictions);
  call.expect_layout("predictions", predictions, "[N, D]");
  call.expect_integers("labels", labels);
  call.expect_shape("labels", labels, {predictions.size(0)});
  if (top_k < 1) call.refuse("top_k", "at least 1", std::to_string(top_k));
  Tensor out = Call::empty({}, DType::f32);
  Call::launch(top_k_accuracy, {Call::view(predictions), Call::view(labels), top_k, float_in(out)});
  return out;
}

Tensor c2_affine_channel(const Tensor& x, const Tensor& scale, const Tensor& bias) {
  Call call("c2_affine_channel");
  const Index channels = count_channels(call, x);
  call.expect_floats("scale", scale, {channels});
  call.expect_floats("bias", bias, {channels});
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  Call::launch(affine_channel, {Folded::around(x, 1), Call::view(scale), Call::view(bias), Folded::around(out, 1)});
  return out;
}

std::tuple<Tensor, Tensor> c2_batch_moments(const Tensor& x) {
  Call call("c2_batch_moments");
  const Index channels = count_channels(call, x);
  Tensor mean = Call::empty({channels}, Call::dtype_of(x));
  Tensor mean_square = Call::empty({channels}, Call::dtype_of(x));
  Call::launch(batch_moments, {Folded::around(x, 1), Call::view(mean), Call::view(mean_square)});
  return {mean, mean_square};
}

Tensor c2_lars(const Tensor& x, const Tensor& gradient, const Tensor& wd, const Tensor& trust, const Tensor& lr_max,
               double offset, double lr_min) {
  Call call("c2_lars");
  call.expect_floats("X", x);
  call.expect_floats("dX", gradient, shape_of(x));
  if (!(offset >= 0)) call.refuse("offset", "at least 0", number_text(offset));
  if (!(lr_min >= 0)) call.refuse("lr_min", "at least 0", number_text(lr_min));
  Tensor out = Call::empty({}, DType::f32);
  Call::launch(lars, {call.flat(x), call.flat(gradient), one_element(call, "wd", wd), one_element(call, "trust", trust),
                      one_element(call, "lr_max", lr_max), offset, lr_min, float_in(out)});
  return out;
}

TEGULA_OPERATOR(c2_accuracy, "(Tensor predictions, Tensor labels, int top_k=1) -> Tensor");
TEGULA_OPERATOR(c2_affine_channel, "(Tensor X, Tensor scale, Tensor bias) -> Tensor");
TEGULA_OPERATOR(c2_batch_moments, "(Tensor X) -> (Tensor, Tensor)");
TEGULA_OPERATOR(
    c2_lars,
    "(Tensor X, Tensor dX, Tensor wd, Tensor trust, Tensor lr_max, float offset=0.5, float lr_min=0.02) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
