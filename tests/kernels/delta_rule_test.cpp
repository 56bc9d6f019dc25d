#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "fixtures.h"
#include "linear_attention/delta_rule/kernel.h"
#include "reference.h"
#include "tensor.h"

namespace tegula::test {
namespace {

constexpr float kScale = 0.5f;
constexpr double kTolerance = 4e-6;

struct Sizes {
  std::vector<double> boundaries;  // of the packed sequences
  Index key_heads;
  Index heads;
  Index key_dim;
  Index value_dim;

  Index tokens() const { return static_cast<Index>(boundaries.back()); }
  Index sequences() const { return std::ssize(boundaries) - 1; }
};

// The elements of a tensor, or one value that stands for them all if it is left out.
struct Values {
  std::vector<double> elements;
  double absent;

  explicit Values(const Tensor& tensor, double absent = 0) : elements(tensor.values()), absent(absent) {}
  double operator[](Index index) const { return elements.empty() ? absent : elements[index]; }
};

std::vector<double> normalised_rows(const Tensor& tensor) {
  std::vector<double> values = tensor.values();
  for (auto row = values.begin(); row != values.end(); row += tensor.row_length()) {
    const auto end = row + tensor.row_length();
    const double norm = std::sqrt(std::inner_product(row, end, row, 1e-6));
    std::for_each(row, end, [norm](double& value) { value /= norm; });
  }
  return values;
}

struct Rule : Sizes {
  Tensor q, k, v, g, gk, gv, beta, a_log, dt_bias, initial_state;

  explicit Rule(const Sizes& sizes, DType dtype = DType::f32, Layout layout = Layout::contiguous)
      : Sizes(sizes),
        q(Tensor::random({1, tokens(), key_heads, key_dim}, dtype, layout)),
        k(Tensor::random({1, tokens(), key_heads, key_dim}, dtype, layout)),
        v(Tensor::random({1, tokens(), heads, value_dim}, dtype, layout)),
        g(log_decays({1, tokens(), heads})),
        beta(Tensor::random({1, tokens(), heads}, dtype, layout, 0, 1)),
        initial_state(Tensor::random({sequences(), heads, key_dim, value_dim}, DType::f32, layout)) {}

  static Tensor log_decays(const Shape& shape) {
    return Tensor::random(shape, DType::f32, Layout::contiguous, -0.02, 0);
  }

  void check() const {
    Tensor cu_seqlens = Tensor::nans({sequences() + 1}, DType::i64);
    cu_seqlens.assign(boundaries);
    const Tensor out = Tensor::nans({1, tokens(), heads, value_dim}, v.dtype);
    const Tensor final_state = Tensor::nans({sequences(), heads, key_dim, value_dim});
    delta_rule({"delta_rule", q, k, v, g, gk, gv, beta, a_log, dt_bias, initial_state, cu_seqlens, out, final_state,
                kScale, true});

    std::vector<double> states = initial_state.values();
    states.resize(sequences() * heads * key_dim * value_dim);
    EXPECT_TRUE(is_close(out, advance(states), kTolerance));
    EXPECT_TRUE(is_close(final_state, states, kTolerance));
  }

  // The formula of kernel.h, a token and a column at a time. Returns the outputs.
  std::vector<double> advance(std::vector<double>& states) const {
    const std::vector<double> queries = normalised_rows(q);
    const std::vector<double> keys = normalised_rows(k);
    const Values values(v), gates(g), key_gates(gk), value_gates(gv), betas(beta, 1), rates(a_log), biases(dt_bias);
    std::vector<double> out(tokens() * heads * value_dim);
    std::vector<double> decay(key_dim);
    for (Index row = 0; row < tokens() * heads; ++row) {
      const Index token = row / heads;
      const Index head = row % heads;
      const Index sequence = std::ranges::upper_bound(boundaries, token) - boundaries.begin() - 1;
      const Index key = (token * key_heads + head / (heads / key_heads)) * key_dim;
      const double gate = a_log ? -std::exp(rates[head]) * reference::softplus(gates[row] + biases[head]) : gates[row];
      for (Index i = 0; i < key_dim; ++i) decay[i] = std::exp(gate + key_gates[row * key_dim + i]);

      for (Index col = 0; col < value_dim; ++col) {
        double* column = &states[(sequence * heads + head) * key_dim * value_dim + col];
        const Index element = row * value_dim + col;
        const double column_decay = std::exp(value_gates[element]);
        double update = values[element];
        for (Index i = 0; i < key_dim; ++i) {
          column[i * value_dim] *= decay[i] * column_decay;
          update -= column[i * value_dim] * keys[key + i];
        }
        update *= betas[beta.rank == 4 ? element : row];
        for (Index i = 0; i < key_dim; ++i) {
          column[i * value_dim] += keys[key + i] * update;
          out[element] += column[i * value_dim] * queries[key + i] * kScale;
        }
      }
    }
    return out;
  }
};

TEGULA_SUITE_ON_EACH_ISA(DeltaRule);

TEST_P(DeltaRule, PackedSequencesOfAnyLengthMatchTheReference) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : kLayouts) {
      SCOPED_TRACE(testing::Message() << dtype << ", " << layout);
      Rule({{0, 0, 1, 3, 19, 19, 72}, 2, 4, 11, 21}, dtype, layout).check();
    }
  }
}

TEST_P(DeltaRule, OneTokenMatchesTheReference) {
  for (const Index value_dim : {1, 16, 48, 144}) Rule({{0, 1, 2}, 1, 2, 33, value_dim}).check();
}

TEST_P(DeltaRule, OptionalInputsMatchTheReference) {
  Rule rule({{0, 1, 40}, 1, 2, 18, 35});
  rule.a_log = Tensor::random({2});
  rule.dt_bias = Tensor::random({2});
  rule.check();

  rule.gk = Rule::log_decays({1, 40, 2, 18});
  rule.gv = Rule::log_decays({1, 40, 2, 35});
  rule.beta = Tensor::random({1, 40, 2, 35}, DType::f32, Layout::contiguous, 0, 1);
  rule.check();

  rule.g = rule.gk = rule.gv = rule.beta = rule.a_log = rule.dt_bias = rule.initial_state = Tensor();
  rule.check();
}

TEST_P(DeltaRule, OneHeadKeepsTwoThreadsBusy) {
  const Threads threads(2);
  Rule({{0, 200}, 1, 1, 32, 128}).check();
  EXPECT_FALSE(threads.phases().empty());
}

TEST_P(DeltaRule, OneHeadKeeps32ThreadsBusy) {
  const Threads threads(32);
  Rule({{0, 4099}, 1, 1, 16, 40}).check();
  // The last phase computes the outputs. Three slices of columns could not feed them, so time was cut too.
  ASSERT_FALSE(threads.phases().empty());
  EXPECT_GE(threads.phases().back(), 30);
}

TEST_P(DeltaRule, BadOffsetsAreRefusedBeforeAnythingIsWritten) {
  const Rule rule({{0, 4, 8}, 1, 1, 4, 4});
  const Tensor out = Tensor::nans({1, 8, 1, 4});
  Tensor offsets = Tensor::nans({3}, DType::i32);
  DeltaRuleParams params;
  params.q = rule.q;
  params.k = rule.k;
  params.v = rule.v;
  params.cu_seqlens = offsets;
  params.out = out;
  for (const std::vector<double>& bad : {std::vector<double>{1, 4, 8}, {0, -1, 8}, {0, 9, 8}, {0, 4, 7}}) {
    offsets.assign(bad);
    EXPECT_THROW(delta_rule(params), std::invalid_argument);
  }
  EXPECT_TRUE(std::ranges::all_of(out.values(), [](double value) { return std::isnan(value); }));
}

}  // namespace
}  // namespace tegula::test
