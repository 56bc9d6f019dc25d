#include "linear_attention/delta_rule/cpu_inputs.h"

#include <algorithm>
#include <cmath>

#include "simd/math.h"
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

void load_column(std::array<float, kChunk>& values, const MatrixView& column) {
  tile::load({values.data(), 1, kChunk, kChunk}, column.transposed());
}

template <class Function>
void load_mapped(const Tile& tile, const MatrixView& source, Function function) {
  tile::load(tile, source);
  for (Index row = 0; row < source.rows; ++row) map_row(tile[row], tile.cols, function, tile[row]);
}

}  // namespace

Head::Head(const DeltaRuleParams& params, Index batch, Index head, Range cols, bool wants_out)
    : params(params), index(head), width(cols.size()), wants_out(wants_out) {
  const Index key_head = head / (params.v.sizes[2] / params.k.sizes[2]);
  const Range real{std::min(cols.begin, params.v.sizes[3]), std::min(cols.end, params.v.sizes[3])};
  const auto columns_of = [&](const TensorView& tensor) {
    return tensor.rank == 4 ? tokens_of(tensor, batch, head).col_range(real) : tokens_of(tensor, batch, head);
  };
  q = tokens_of(params.q, batch, key_head);
  k = tokens_of(params.k, batch, key_head);
  g = tokens_of(params.g, batch, head);
  gk = tokens_of(params.gk, batch, head);
  v = columns_of(params.v);
  gv = columns_of(params.gv);
  beta = columns_of(params.beta);
  out = columns_of(params.out);
}

ChunkInputs::ChunkInputs(Scratch& scratch, const Head& head, Index most_tokens)
    : stacked(Tile::zeros(scratch, 2 * most_tokens, head.k.cols)),
      values(Tile::zeros(scratch, most_tokens, head.width)),
      key_decay(Tile::zeros(scratch, head.params.gk ? most_tokens : 0, head.k.cols)),
      value_decay(Tile::zeros(scratch, head.params.gv ? most_tokens : 0, head.width)),
      value_beta(Tile::zeros(scratch, head.params.beta.rank == 4 ? most_tokens : 0, head.width)),
      head_(head),
      gate_rate_(head.params.a_log ? std::exp(element(head.params.a_log, head.index)) : 0),
      gate_bias_(element(head.params.dt_bias, head.index)) {
  decay.fill(1);
  beta.fill(1);
}

void ChunkInputs::load(Range tokens) {
  const DeltaRuleParams& params = head_.params;
  count = tokens.size();
  tile::load(keys(), head_.k.row_range(tokens));
  if (head_.wants_out) tile::load(queries(), head_.q.row_range(tokens));
  tile::load(values, head_.v.row_range(tokens));

  const Tile rows = readers();
  std::array<float, 2 * kChunk> factors{};
  if (params.normalise) {
    for (Index row = 0; row < rows.rows; ++row) factors[row] = dot_rows(rows[row], rows[row], rows.cols);
    map_row(factors.data(), rows.rows, [](F32 sum) { return 1.0f / simd::sqrt(sum + 1e-6f); }, factors.data());
  } else {
    factors.fill(1);
  }
  for (Index row = params.normalise ? 0 : count; row < rows.rows; ++row) {
    scale_row(rows[row], rows.cols, rows[row], row < count ? factors[row] : factors[row] * params.scale);
  }
  // A factor of NaN or infinity has spoilt the padding, which the next sums of squares would read.
  for (Index row = 0; row < rows.rows && rows.cols < rows.stride; ++row) {
    std::fill(rows[row] + rows.cols, rows[row + 1], 0.0f);
  }

  load_gates(tokens);
  load_beta(tokens);
}

void ChunkInputs::load_gates(Range tokens) {
  const auto exp = [](F32 gate) { return simd::exp(gate); };
  if (head_.params.g) {
    load_column(decay, head_.g.row_range(tokens));
    if (head_.params.a_log) {
      const auto gate = [this](F32 raw) { return simd::softplus(raw + gate_bias_) * -gate_rate_; };
      map_row(decay.data(), count, gate, decay.data());
    }
    map_row(decay.data(), count, exp, decay.data());
  }
  if (key_decay.rows > 0) load_mapped(key_decay, head_.gk.row_range(tokens), exp);
  if (value_decay.rows > 0) load_mapped(value_decay, head_.gv.row_range(tokens), exp);
}

void ChunkInputs::load_beta(Range tokens) {
  const float scale = head_.params.beta_sigmoid_scale;
  const auto strength = [scale](F32 raw) { return scale == 0 ? raw : simd::sigmoid(raw) * scale; };
  if (value_beta.rows > 0) {
    load_mapped(value_beta, head_.beta.row_range(tokens), strength);
  } else if (head_.params.beta) {
    load_column(beta, head_.beta.row_range(tokens));
    map_row(beta.data(), count, strength, beta.data());
  }
}

void ChunkInputs::prefetch(Index token) const {
  for (const MatrixView* matrix : {&head_.k, &head_.q, &head_.v, &head_.out, &head_.g, &head_.beta}) {
    if (matrix->data != nullptr) prefetch_row(*matrix, token);
  }
}

}  // namespace tegula::TEGULA_ISA
