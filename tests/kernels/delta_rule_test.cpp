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

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Shape shape_of(const Tensor& tensor) { return {tensor.sizes.begin(), tensor.sizes.begin() + tensor.rank}; }

struct Rule : Sizes {
  Tensor q, k, v, g, gk, gv, beta, a_log, dt_bias, initial_state, cu_seqlens;
  float gate_bound = 0;

  explicit Rule(const Sizes& sizes, DType dtype = DType::f32, Layout layout = Layout::contiguous)
      : Sizes(sizes),
        q(Tensor::random({1, tokens(), key_heads, key_dim}, dtype, layout)),
        k(Tensor::random({1, tokens(), key_heads, key_dim}, dtype, layout)),
        v(Tensor::random({1, tokens(), heads, value_dim}, dtype, layout)),
        g(log_decays({1, tokens(), heads})),
        beta(Tensor::random({1, tokens(), heads}, dtype, layout, 0, 1)),
        initial_state(Tensor::random({sequences(), heads, key_dim, value_dim}, DType::f32, layout)),
        cu_seqlens(Tensor::nans({sequences() + 1}, DType::i64)) {
    cu_seqlens.assign(boundaries);
  }

  static Tensor log_decays(const Shape& shape) {
    return Tensor::random(shape, DType::f32, Layout::contiguous, -0.02, 0);
  }

  DeltaRuleParams params() const {
    return {"delta_rule",  q,          k,  v,  g,      gk,   gv, beta,      a_log, dt_bias,
            initial_state, cu_seqlens, {}, {}, kScale, true, 0,  gate_bound};
  }

  Tensor like_states() const { return Tensor::random({sequences(), heads, key_dim, value_dim}); }

  std::vector<double> first_states() const {
    std::vector<double> states = initial_state.values();
    states.resize(sequences() * heads * key_dim * value_dim);
    return states;
  }

  void check() const {
    const Tensor out = Tensor::nans({1, tokens(), heads, value_dim}, v.dtype);
    const Tensor final_state = Tensor::nans({sequences(), heads, key_dim, value_dim});
    DeltaRuleParams call = params();
    call.out = out;
    call.final_state = final_state;
    delta_rule(call);

    std::vector<double> states = first_states();
    EXPECT_TRUE(is_close(out, advance(states), kTolerance));
    EXPECT_TRUE(is_close(final_state, states, kTolerance));
  }

  // Each gradient must give the reference's slope along a random direction. The inputs must be fp32.
  void check_gradients() {
    const Tensor d_out = Tensor::random({1, tokens(), heads, value_dim});
    const Tensor d_final_state = like_states();
    const std::array inputs{&q, &k, &v, &g, &gk, &beta, &a_log, &dt_bias, &initial_state};
    std::array<Tensor, inputs.size()> d;
    std::ranges::transform(inputs, d.begin(), [](const Tensor* x) { return *x ? Tensor::nans(shape_of(*x)) : *x; });
    delta_rule_backward({params(), d_out, d_final_state, d[0], d[1], d[2], d[3], d[4], d[5], d[6], d[7], d[8]});

    for (std::size_t index = 0; index < inputs.size(); ++index) {
      Tensor& input = *inputs[index];
      if (!input) continue;
      const std::vector<double> centre = input.values();
      const std::vector<double> direction = Tensor::random(shape_of(input)).values();
      const std::vector<double> gradient = d[index].values();
      // What the loss at a moved input has in excess of its linear part. It is even in a small step.
      const auto excess = [&](double step) {
        std::vector<double> moved = centre;
        for (std::size_t at = 0; at < moved.size(); ++at) moved[at] += step * direction[at];
        input.assign(moved);
        std::vector<double> states = first_states();
        const double from_out = dot(advance(states), d_out.values());
        return from_out + dot(states, d_final_state.values()) - dot(input.values(), gradient);
      };
      constexpr double kStep = 1e-4;
      const double slope_error = (excess(kStep) - excess(-kStep)) / (2 * kStep);
      input.assign(centre);
      EXPECT_LE(std::abs(slope_error), kTolerance * std::sqrt(dot(gradient, gradient))) << "input " << index;
    }
  }

  double log_decay(double raw, double a_log_of_head, double bias) const {
    const double rate = std::exp(a_log_of_head);
    if (gate_bound != 0) return gate_bound / (1 + std::exp(-rate * (raw + bias)));
    return a_log ? -rate * reference::softplus(raw + bias) : raw;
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
      for (Index i = 0; i < key_dim; ++i) {
        const double gate = g.rank == 4 ? log_decay(gates[row * key_dim + i], rates[head], biases[head * key_dim + i])
                                        : log_decay(gates[row], rates[head], biases[head]);
        decay[i] = std::exp(gate + key_gates[row * key_dim + i]);
      }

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
  rule.check();
  rule.check_gradients();

  rule.gv = Rule::log_decays({1, 40, 2, 35});
  rule.beta = Tensor::random({1, 40, 2, 35}, DType::f32, Layout::contiguous, 0, 1);
  rule.check();

  rule.g = rule.gk = rule.gv = rule.beta = rule.a_log = rule.dt_bias = rule.initial_state = Tensor();
  rule.check();
  rule.check_gradients();
}

TEST_P(DeltaRule, GatesForEachChannelMatchTheReference) {
  Rule rule({{0, 1, 3, 40}, 1, 2, 18, 35});
  rule.g = Tensor::random({1, 40, 2, 18}, DType::f32, Layout::padded, -3, 0);
  for (const float bound : {0.0f, 0.0f, -5.0f}) {
    rule.gate_bound = bound;
    rule.check();
    rule.check_gradients();
    rule.a_log = Tensor::random({2});
    rule.dt_bias = Tensor::random({36});
  }
}

TEST_P(DeltaRule, GradientsOfPackedSequencesMatchTheReference) {
  for (const Layout layout : kLayouts) {
    SCOPED_TRACE(layout);
    Rule({{0, 0, 1, 3, 19, 19, 52}, 2, 6, 11, 21}, DType::f32, layout).check_gradients();
  }
}

TEST_P(DeltaRule, TheGradientsOfOneKeyHeadKeepFourThreadsBusy) {
  const Threads threads(4);
  Rule({{0, 523}, 1, 2, 8, 20}).check_gradients();
  ASSERT_FALSE(threads.phases().empty());
  EXPECT_EQ(threads.phases().back(), 4);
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
