#include "linear_attention/delta_rule/cpu_inputs.h"

#include <algorithm>
#include <cmath>

#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

MatrixView tokens_of(const TensorView& tensor, Index batch, Index head) {
  if (!tensor) return {};
  void* first = static_cast<std::byte*>(tensor.data) +
                (batch * tensor.strides[0] + head * tensor.strides[2]) * size_of(tensor.dtype);
  return {first,
          tensor.dtype,
          tensor.sizes[1],
          tensor.rank == 4 ? tensor.sizes[3] : 1,
          tensor.strides[1],
          tensor.strides[3]};
}

float element(const TensorView& vector, Index index) {
  float value = 0;
  if (vector) tile::load({&value, 1, 1, 1}, vector.matrix().col_range({index, index + 1}));
  return value;
}

template <class Function>
void load_mapped(const Tile& tile, const MatrixView& source, Function function) {
  tile::load(tile, source);
  for (Index row = 0; row < source.rows; ++row) map_row(tile[row], tile.cols, function, tile[row]);
}

}  // namespace

Head::Head(const DeltaRuleParams& params, Index batch, Index head, Range cols, bool has_queries)
    : params(params),
      batch(batch),
      index(head),
      cols(cols),
      has_queries(has_queries),
      q(key_part(params.q)),
      k(key_part(params.k)),
      v(value_part(params.v)),
      g(gate_part(params.g)),
      gk(gate_part(params.gk)),
      gv(value_part(params.gv)),
      beta(value_part(params.beta)),
      out(value_part(params.out)) {}

MatrixView Head::key_part(const TensorView& tensor) const {
  return tokens_of(tensor, batch, index / params.group_size());
}

MatrixView Head::gate_part(const TensorView& tensor) const { return tokens_of(tensor, batch, index); }

MatrixView Head::value_part(const TensorView& tensor) const {
  const Range real{std::min(cols.begin, params.v.sizes[3]), std::min(cols.end, params.v.sizes[3])};
  return tensor.rank == 4 ? gate_part(tensor).col_range(real) : gate_part(tensor);
}

ChunkInputs::ChunkInputs(Scratch& scratch, const Head& head, Index most_tokens)
    : stacked(Tile::zeros(scratch, 2 * most_tokens, head.k.cols)),
      values(Tile::zeros(scratch, most_tokens, head.cols.size())),
      decays(head.params.g.rank == 4 || head.params.gk
                 ? Decays{Tile::uninitialised(scratch, most_tokens, head.k.cols), ~Index{0}}
                 : Decays{Tile::uninitialised(scratch, most_tokens, 1), 0}),
      value_decay(Tile::zeros(scratch, head.params.gv ? most_tokens : 0, values.cols)),
      value_beta(Tile::zeros(scratch, head.params.beta.rank == 4 ? most_tokens : 0, values.cols)),
      head_(head),
      gates_(head.params.g.rank == 4 ? Tile::zeros(scratch, most_tokens, head.k.cols)
                                     : Tile::zeros(scratch, 1, kChunk)),
      key_gates_(Tile::zeros(scratch, head.params.gk ? most_tokens : 0, head.k.cols)) {
  const DeltaRuleParams& params = head.params;
  beta.fill(1);
  reader_factors.fill(1);
  if (!params.activates_gate()) return;

  activation = {std::exp(element(params.a_log, head.index)), params.gate_bound};
  gate_bias = Tile::zeros(scratch, 1, gates_.cols);
  if (params.g.rank != 4) {
    std::fill_n(gate_bias.data, kChunk, element(params.dt_bias, head.index));
  } else if (params.dt_bias) {
    tile::load(gate_bias, params.dt_bias.matrix().block(0, head.index * gates_.cols, 1, gates_.cols));
  }
}

Tile ChunkInputs::raw_gates() const {
  return head_.params.g.rank == 4 ? gates_.row_range({0, count}) : gates_.corner(1, count);
}

void ChunkInputs::load(Range tokens) {
  count = tokens.size();
  load_readers(tokens);
  if (head_.v.data != nullptr) tile::load(values, head_.v.row_range(tokens));
  load_gates(tokens);
  load_beta(tokens);
}

void ChunkInputs::load_readers(Range tokens) {
  const DeltaRuleParams& params = head_.params;
  tile::load(keys(), head_.k.row_range(tokens));
  if (head_.has_queries) tile::load(queries(), head_.q.row_range(tokens));

  const Tile rows = readers();
  // A factor of NaN or infinity in the last chunk has spoilt the padding, which sums along the rows read.
  for (Index row = 0; row < rows.rows && rows.cols < rows.stride; ++row) {
    std::fill(rows[row] + rows.cols, rows[row + 1], 0.0f);
  }

  float* factors = reader_factors.data();
  if (params.normalise) {
    for (Index row = 0; row < rows.rows; ++row) factors[row] = dot_rows(rows[row], rows[row], rows.cols);
    map_row(factors, rows.rows, [](F32 sum) { return 1.0f / simd::sqrt(sum + 1e-6f); }, factors);
  }
  for (Index row = params.normalise ? 0 : count; row < rows.rows; ++row) {
    scale_row(rows[row], rows.cols, rows[row], row < count ? factors[row] : factors[row] * params.scale);
  }
}

void ChunkInputs::load_gates(Range tokens) {
  const DeltaRuleParams& params = head_.params;
  const bool has_channels = params.g.rank == 4;
  const Tile gates = raw_gates();
  if (params.g) tile::load(gates, has_channels ? head_.g.row_range(tokens) : head_.g.row_range(tokens).transposed());

  PerToken of_token;
  for (Index row = 0; row < gates.rows; ++row) {
    float* out = has_channels ? decays.rows[row] : of_token.data();
    if (activation) {
      const auto decay = [gate = *activation](F32 raw, F32 bias) { return simd::exp(gate(raw + bias)); };
      map_row(out, gates.cols, decay, gates[row], gate_bias.data);
    } else {
      map_row(out, gates.cols, [](F32 gate) { return simd::exp(gate); }, gates[row]);
    }
  }

  if (params.gk) tile::load(key_gates_, head_.gk.row_range(tokens));
  for (Index token = 0; token < count && !has_channels; ++token) {
    const F32 decay = simd::broadcast(of_token[token]);
    if (params.gk) {
      const auto with_key_gate = [decay](F32 gate) { return simd::exp(gate) * decay; };
      map_row(decays.rows[token], key_gates_.cols, with_key_gate, key_gates_[token]);
    } else {
      simd::store(decays.rows[token], decay);
    }
  }
  if (params.gv) load_mapped(value_decay, head_.gv.row_range(tokens), [](F32 gate) { return simd::exp(gate); });
}

void ChunkInputs::load_beta(Range tokens) {
  const float scale = head_.params.beta_sigmoid_scale;
  const auto strength = [scale](F32 raw) { return scale == 0 ? raw : simd::sigmoid(raw) * scale; };
  if (value_beta.rows > 0) {
    load_mapped(value_beta, head_.beta.row_range(tokens), strength);
  } else if (head_.params.beta) {
    tile::load(raw_beta.row(count), head_.beta.row_range(tokens).transposed());
    map_row(beta.data(), count, strength, raw_beta.data());
  }
}

}  // namespace tegula::TEGULA_ISA
