#include "linear_attention/delta_rule/cpu_input_gradients.h"

#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

void store_if_wanted(const MatrixView& destination, Range tokens, const Tile& rows) {
  if (destination.data != nullptr) tile::store(destination.row_range(tokens), rows);
}

void store_if_wanted(const MatrixView& destination, Range tokens, PerToken& values) {
  if (destination.data != nullptr) tile::store(destination.row_range(tokens).transposed(), values.row(tokens.size()));
}

void add_to(float* sums, F32 terms) { simd::store(sums, simd::load(sums) + terms); }

}  // namespace

InputGradients::InputGradients(const DeltaRuleBackwardParams& params, const Head& head, const GradientSums& sums)
    : rule_(params.rule),
      sums_(sums),
      is_first_of_group_(head.index % rule_.group_size() == 0),
      is_last_of_group_((head.index + 1) % rule_.group_size() == 0),
      d_q_(is_last_of_group_ ? head.key_part(params.d_q) : MatrixView{}),
      d_k_(is_last_of_group_ ? head.key_part(params.d_k) : MatrixView{}),
      d_v_(head.value_part(params.d_v)),
      d_g_(head.gate_part(params.d_g)),
      d_gk_(head.gate_part(params.d_gk)),
      d_beta_(head.gate_part(params.d_beta)) {}

void InputGradients::store(Range tokens, const ChunkInputs& inputs, ChunkGradients& gradients) const {
  store_if_wanted(d_v_, tokens, gradients.d_values());
  store_readers(tokens, inputs, gradients.d_readers());
  store_gates(tokens, inputs, gradients.d_gates());
  store_beta(tokens, inputs, gradients.d_beta);
}

void InputGradients::store_readers(Range tokens, const ChunkInputs& inputs, const Tile& d_readers) const {
  const Index count = inputs.count;
  const Index width = d_readers.cols;
  for (Index row = 0; row < 2 * count; ++row) {
    float* gradient = d_readers[row];
    const bool is_query = row >= count;
    if (sums_.readers.rows > 0) {
      float* sum = sums_.readers[2 * (tokens.begin - sums_.first_token) + row];
      const auto plus = [first = is_first_of_group_](F32 own, F32 others) { return first ? own : own + others; };
      map_row(is_last_of_group_ ? gradient : sum, width, plus, gradient, sum);
      if (!is_last_of_group_) continue;
    }

    const float scale = is_query ? rule_.scale : 1;
    const float factor = inputs.reader_factors[row] * scale;
    if (rule_.normalise && scale != 0) {
      // Normalising takes out the part of the gradient that lies along the vector.
      const float* reader = inputs.stacked[row];
      const F32 along = simd::broadcast(dot_rows(reader, gradient, width) / scale / scale);
      map_row(gradient, width, [=](F32 d, F32 x) { return simd::fma(-along, x, d) * factor; }, gradient, reader);
    } else if (is_query) {
      scale_row(gradient, width, gradient, factor);
    }
  }
  store_if_wanted(d_k_, tokens, d_readers);
  store_if_wanted(d_q_, tokens, d_readers.row_range({count, 2 * count}));
}

void InputGradients::store_gates(Range tokens, const ChunkInputs& inputs, const Tile& d_gates) const {
  store_if_wanted(d_gk_, tokens, d_gates);
  const bool has_channels = rule_.g.rank == 4;
  PerToken of_token{};
  for (Index token = 0; token < inputs.count && !has_channels; ++token) {
    F32 sum{};
    for (Index col = 0; col < d_gates.cols; col += kLanes) sum += simd::load(d_gates[token] + col);
    of_token[token] = simd::sum(sum);
  }

  const Tile gradients = has_channels ? d_gates : of_token.row(inputs.count);
  const Tile raw = inputs.raw_gates();
  for (Index row = 0; row < gradients.rows && inputs.activation; ++row) {
    for (Index col = 0; col < gradients.cols; col += kLanes) {
      const auto slopes = inputs.activation->slopes(simd::load(raw[row] + col) + simd::load(inputs.gate_bias[0] + col));
      const F32 gradient = simd::load(gradients[row] + col);
      simd::store(gradients[row] + col, gradient * slopes.by_input);
      add_to(sums_.gate[0] + col, gradient * slopes.by_a_log);
      add_to(sums_.gate[1] + col, gradient * slopes.by_input);
    }
  }
  has_channels ? store_if_wanted(d_g_, tokens, d_gates) : store_if_wanted(d_g_, tokens, of_token);
}

void InputGradients::store_beta(Range tokens, const ChunkInputs& inputs, PerToken& d_beta) const {
  if (const float scale = rule_.beta_sigmoid_scale; scale != 0) {
    const auto through_sigmoid = [scale](F32 d, F32 raw) { return d * simd::sigmoid_and_slope(raw).slope * scale; };
    map_row(d_beta.data(), inputs.count, through_sigmoid, d_beta.data(), inputs.raw_beta.data());
  }
  store_if_wanted(d_beta_, tokens, d_beta);
}

}  // namespace tegula::TEGULA_ISA
