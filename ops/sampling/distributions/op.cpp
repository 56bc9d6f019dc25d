#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include "core/number_text.h"
#include "sampling/distributions/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

// A negative seed stands for its bits.
std::uint64_t key_of(Index seed) { return static_cast<std::uint64_t>(seed); }

void expect_finite(const Call& call, const char* name, double value) {
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) call.refuse(name, "finite in fp32", number_text(value));
}

void expect_positive(const Call& call, const char* name, double value) {
  if (!(value > 0)) call.refuse(name, "positive", number_text(value));
  expect_finite(call, name, value);
}

Tensor filled(Call& call, const Tensor& x, Distribution distribution, Index seed, double first, double second = 0) {
  call.expect_floats("x", x);
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  Call::launch(fill_with_draws, {distribution, key_of(seed), first, second, call.flat(out)});
  return out;
}

Tensor drawn(Call& call, Distribution distribution, Index seed, const Tensor& first, const TensorView& second = {}) {
  Tensor out = Call::empty(shape_of(first), Call::dtype_of(first));
  Call::launch(draw_each, {distribution, key_of(seed), call.flat(first), second, call.flat(out)});
  return out;
}

Tensor cauchy(const Tensor& x, double median, double sigma, Index seed) {
  Call call("cauchy");
  expect_finite(call, "median", median);
  expect_positive(call, "sigma", sigma);
  return filled(call, x, Distribution::cauchy, seed, median, sigma);
}

Tensor exponential(const Tensor& x, double lambd, Index seed) {
  Call call("exponential");
  expect_positive(call, "lambd", lambd);
  return filled(call, x, Distribution::exponential, seed, lambd);
}

Tensor geometric(const Tensor& x, double p, Index seed) {
  Call call("geometric");
  if (!(p > 0) || p > 1) call.refuse("p", "in (0, 1]", number_text(p));
  return filled(call, x, Distribution::geometric, seed, p);
}

Tensor log_normal(const Tensor& x, double mean, double deviation, Index seed) {
  Call call("log_normal");
  expect_finite(call, "mean", mean);
  expect_positive(call, "std", deviation);
  return filled(call, x, Distribution::log_normal, seed, mean, deviation);
}

Tensor binomial(const Tensor& count, const Tensor& prob, Index seed) {
  Call call("binomial");
  call.expect_floats("count", count);
  call.expect_floats("prob", prob, shape_of(count));
  return drawn(call, Distribution::binomial, seed, count, call.flat(prob));
}

Tensor poisson(const Tensor& x, Index seed) {
  Call call("poisson");
  call.expect_floats("x", x);
  return drawn(call, Distribution::poisson, seed, x);
}

Tensor gamma(const Tensor& alpha, Index seed) {
  Call call("gamma");
  call.expect_floats("alpha", alpha);
  return drawn(call, Distribution::gamma, seed, alpha);
}

Tensor dirichlet(const Tensor& alpha, Index seed) {
  Call call("dirichlet");
  call.expect_floats("alpha", alpha);
  call.expect_layout("alpha", alpha, "[..., K]");
  Tensor out = Call::empty(shape_of(alpha), Call::dtype_of(alpha));
  Call::launch(draw_dirichlet, {key_of(seed), call.rows(alpha, 1), call.rows(out, 1)});
  return out;
}

Tensor multinomial(const Tensor& x, Index num_samples, bool replacement, Index seed) {
  Call call("multinomial");
  call.expect_floats("x", x);
  call.expect_layout("x", x, "[..., K]");
  if (num_samples < 0 || (!replacement && num_samples > x.size(-1))) {
    call.refuse("num_samples", "at least 0, and without replacement at most " + std::to_string(x.size(-1)),
                std::to_string(num_samples));
  }
  Shape shape = shape_of(x);
  shape.back() = num_samples;
  Tensor out = Call::empty(shape, DType::i64);
  Call::launch(draw_multinomial, {key_of(seed), replacement, call.rows(x, 1), call.rows(out, 1)});
  return out;
}

TEGULA_OPERATOR(cauchy, "(Tensor x, float median, float sigma, int seed) -> Tensor");
TEGULA_OPERATOR(exponential, "(Tensor x, float lambd, int seed) -> Tensor");
TEGULA_OPERATOR(geometric, "(Tensor x, float p, int seed) -> Tensor");
TEGULA_OPERATOR(log_normal, "(Tensor x, float mean, float std, int seed) -> Tensor");
TEGULA_OPERATOR(binomial, "(Tensor count, Tensor prob, int seed) -> Tensor");
TEGULA_OPERATOR(poisson, "(Tensor x, int seed) -> Tensor");
TEGULA_OPERATOR(gamma, "(Tensor alpha, int seed) -> Tensor");
TEGULA_OPERATOR(dirichlet, "(Tensor alpha, int seed) -> Tensor");
TEGULA_OPERATOR(multinomial, "(Tensor x, int num_samples, bool replacement, int seed) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
