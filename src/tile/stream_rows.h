#pragma once

// For kernels that need whole rows, such as norms.

#include <algorithm>
#include <array>

#include "tile/stream.h"

namespace tegula::TEGULA_ISA {

// Calls stream(matrices) on `rows` of the tensors, of which the first `Inputs` are read and the others written. The
// matrix of an absent tensor has no data. Rows that would stream badly go through tiles, padded with zeros.
template <std::size_t Inputs, std::size_t Count, class Stream>
void stream_rows(Range rows, const std::array<const TensorView*, Count>& tensors, Stream stream) {
  using Matrices = std::array<MatrixView, Count>;
  while (rows.size() > 0) {
    Index count = rows.size();
    Matrices run{};
    bool direct = true;
    for (std::size_t index = 0; index < Count; ++index) {
      if (!*tensors[index]) continue;
      run[index] = tensors[index]->row_run(rows);
      count = std::min(count, run[index].rows);
      direct = direct && streams_well(run[index]);
    }
    for (MatrixView& matrix : run) matrix.rows = count;
    rows.begin += count;
    if (direct) {
      stream(run);
      continue;
    }

    // Enough rows for whole transposes, unless they would leave the second-level cache.
    const Index padded = round_up(run[0].cols, kPacketLength);
    const Index height = std::min(count, std::clamp<Index>((Index{1} << 16) / padded, 1, Tile::kPadding));
    Scratch scratch;
    std::array<Tile, Count> tiles{};
    for (std::size_t index = 0; index < Count; ++index) {
      if (*tensors[index]) tiles[index] = Tile::zeros(scratch, height, padded);
    }
    for (Index first = 0; first < count; first += height) {
      const Range part{first, std::min(count, first + height)};
      Matrices staged;
      for (std::size_t index = 0; index < Count; ++index) {
        staged[index] = tiles[index].corner(part.size(), padded);
        if (index < Inputs && *tensors[index]) tile::load(tiles[index], run[index].row_range(part));
      }
      stream(staged);
      for (std::size_t index = Inputs; index < Count; ++index) {
        if (*tensors[index]) tile::store(run[index].row_range(part), tiles[index]);
      }
    }
  }
}

}  // namespace tegula::TEGULA_ISA
