#include "linear_attention/delta_stages/cpu_gates.h"

#include <algorithm>

#include "simd/math.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {

using simd::F32;

GateSums::GateSums(Scratch& scratch, const TensorView& tensor, Index most_tokens)
    : per_channel_(tensor.sizes[3] != 1),
      values_(per_channel_ ? Tile::zeros(scratch, most_tokens, tensor.sizes[3]) : Tile::zeros(scratch, 1, most_tokens)),
      factors_(Tile::uninitialised(scratch, 1, most_tokens).data) {}

void GateSums::load(const MatrixView& sums) {
  (per_channel_ ? values_.rows : values_.cols) = sums.rows;
  tile::load(values_, per_channel_ ? sums : sums.transposed());
}

void GateSums::decay_from_start(const Tile& rows, Index first) const {
  if (!per_channel_) {
    map_row(factors_, rows.rows, [](F32 sum) { return simd::exp(sum); }, values_.data + first);
    return scale_rows(rows);
  }
  for (Index row = 0; row < rows.rows; ++row) {
    map_row(rows[row], rows.cols, [](F32 x, F32 sum) { return x * simd::exp(sum); }, rows[row], values_[first + row]);
  }
}

void GateSums::decay_to_end(const Tile& rows) const {
  if (!per_channel_) {
    const float last = values_.data[rows.rows - 1];
    map_row(factors_, rows.rows, [last](F32 sum) { return simd::exp(last - sum); }, values_.data);
    return scale_rows(rows);
  }
  const auto decayed = [](F32 x, F32 sum, F32 last) { return x * simd::exp(last - sum); };
  for (Index row = 0; row < rows.rows; ++row) {
    map_row(rows[row], rows.cols, decayed, rows[row], values_[row], values_[rows.rows - 1]);
  }
}

void GateSums::whole_decay(const Tile& row) const {
  if (per_channel_) {
    map_row(row.data, row.cols, [](F32 sum) { return simd::exp(sum); }, values_[values_.rows - 1]);
  } else {
    std::fill_n(row.data, row.cols, simd::exp(simd::broadcast(values_.data[values_.cols - 1]))[0]);
  }
}

void GateSums::scale_rows(const Tile& rows) const {
  for (Index row = 0; row < rows.rows; ++row) scale_row(rows[row], rows.cols, rows[row], factors_[row]);
}

}  // namespace tegula::TEGULA_ISA
