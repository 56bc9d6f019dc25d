#include <cstdint>
#include <limits>

#include "sampling/sample/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor sample(const Tensor& logits, const Tensor& uniform, const Tensor& temperature, const Tensor& top_k,
              const Tensor& top_p, const Tensor& min_p) {
  Call call("sample");
  call.expect_floats("logits", logits);
  call.expect_layout("logits", logits, "[B, V]");
  if (logits.size(1) == 0 || logits.size(1) > std::numeric_limits<std::int32_t>::max()) {
    call.refuse("logits", "[B, V] with 0 < V < 2^31", to_text(shape_of(logits)));
  }
  const Shape rows = {logits.size(0)};
  call.expect_floats("uniform", uniform, rows);
  call.expect_floats("temperature", temperature, rows);
  call.expect_integers("top_k", top_k);
  call.expect_shape("top_k", top_k, rows);
  call.expect_floats("top_p", top_p, rows);
  call.expect_floats("min_p", min_p, rows);
  Tensor out = Call::empty(rows, DType::i64);
  Call::launch(tegula::sample, {Call::view(logits), Call::view(uniform), Call::view(temperature), Call::view(top_k),
                                Call::view(top_p), Call::view(min_p), Call::view(out)});
  return out;
}

TEGULA_OPERATOR(
    sample, "(Tensor logits, Tensor uniform, Tensor temperature, Tensor top_k, Tensor top_p, Tensor min_p) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
