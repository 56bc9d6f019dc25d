#pragma once

// What the forward and backward passes share.

#include <cmath>

#include "norm/rms_norm/kernel.h"
#include "tile/rows.h"
#include "tile/stream_rows.h"

namespace tegula::TEGULA_ISA {

struct Scaling {
  const float* weight;  // with its offset, and padded to whole packets
  float count;          // of a row's elements, without any padding
  float eps;
  bool sigmoid_gate;

  Scaling(Scratch& scratch, const RmsNormParams& params)
      : count(static_cast<float>(params.x.row_length())), eps(params.eps), sigmoid_gate(params.sigmoid_gate) {
    const Index length = params.x.row_length();
    const Tile row = Tile::zeros(scratch, 1, round_up(length, kPacketLength));
    if (params.weight) tile::load(row, params.weight.matrix());
    const float offset = params.weight ? params.weight_offset : 1.0f;
    map_row(row.data, length, [offset](simd::F32 w) { return w + offset; }, row.data);
    weight = row.data;
  }

  float inverse_rms(const Packet& squares) const { return 1 / std::sqrt(sum_packet(squares) / count + eps); }
};

}  // namespace tegula::TEGULA_ISA
