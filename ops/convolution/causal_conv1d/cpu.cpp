// Vectors run across channels. A window of tokens slides down each block of channels; the tile loads transpose it if
// the tensor is channels-first.

#include <algorithm>
#include <cstring>

#include "convolution/causal_conv1d/cpu_window.h"
#include "core/executor.h"
#include "simd/math.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

void convolve_block(const CausalConv1dParams& params, Index batch, Range channels, Range tokens) {
  const MatrixView x = tokens_of(params.x, batch, channels);
  const Index width = params.weight.sizes[1];
  const Index kept = params.history ? params.history.sizes[2] : width - 1;
  const Index most_tokens = std::min(kBlockTokens, tokens.size());
  const Index padded = round_up(x.cols, kPacketLength);
  const MatrixView y = tokens_of(params.out, batch, channels);

  Scratch scratch;
  const Tile weight = Tile::zeros(scratch, width, padded);
  const Tile bias = Tile::zeros(scratch, 1, padded);
  const Tile window = Tile::zeros(scratch, kept + most_tokens, padded);
  const Tile out = Tile::uninitialised(scratch, most_tokens, padded);
  bool* visible = params.seq_idx ? scratch.take<bool>(width) : nullptr;
  tile::load(weight, params.weight.matrix().transposed().col_range(channels));
  if (params.bias) tile::load(bias, params.bias.matrix().col_range(channels));
  if (tokens.begin > 0) {
    tile::load(window, x.row_range({tokens.begin - kept, tokens.begin}));
  } else if (params.history) {
    tile::load(window, tokens_of(params.history, batch, channels));
  }

  for (Index first = tokens.begin; first < tokens.end; first += most_tokens) {
    const Range block{first, std::min(tokens.end, first + most_tokens)};
    tile::load(window.row_range({kept, window.rows}), x.row_range(block));
    for (Index row = 0; row < block.size(); ++row) {
      if (const Index later = block.end + row; later < tokens.end) {
        prefetch_row(x, later);
        prefetch_row(y, later);
      }
      const Index token = first + row;
      if (params.seq_idx &&
          !mark_visible(visible, params.seq_idx.select(0, batch), token, {token + 1 - width, token + 1})) {
        std::memset(out[row], 0, out.stride * sizeof(float));
        continue;
      }
      const Tile taps = window.row_range({kept + row + 1 - width, kept + row + 1});
      convolve_token(out[row], taps, weight, bias.data, visible, [silu = params.silu](const Packet& sums, Index) {
        return silu ? map_packets([](simd::F32 sum) { return simd::silu(sum); }, sums) : sums;
      });
    }
    tile::store(y.row_range(block), out);
    std::memmove(window.data, window[block.size()], kept * window.stride * sizeof(float));
  }
  if (params.new_history && tokens.end == x.rows) tile::store(tokens_of(params.new_history, batch, channels), window);
}

}  // namespace

void causal_conv1d(const CausalConv1dParams& params) {
  const Index channels = params.x.sizes[1];
  const Index tokens = params.x.sizes[2];
  const Index width = params.weight.sizes[1];
  const Index block_channels = kBlockElements / (tokens > 4 ? kBlockTokens : 4);
  const Index blocks = ceil_div(channels, block_channels);
  const Index strips = params.x.sizes[0] * blocks;
  if (strips == 0) return;

  // Time is cut only to feed idle threads, and never when one piece would overwrite the history that another reads.
  const bool in_place = params.history && params.history.data == params.new_history.data;
  const Index shortest = std::max(4 * kBlockTokens, params.history ? params.history.sizes[2] : width);
  const Index most_pieces = in_place ? 1 : std::max<Index>(tokens / shortest, 1);
  const Index pieces = std::min(most_pieces, ceil_div(Index{4} * thread_count(), strips));

  const Index elements = std::min(channels, block_channels) * (tokens / pieces + 2 * width);
  parallel_ranges(strips * pieces, kElementsWorthATask / elements, [&](Range tasks) {
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index first = task % blocks * block_channels;
      convolve_block(params, task % strips / blocks, {first, std::min(channels, first + block_channels)},
                     share(tokens, pieces, task / strips));
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(causal_conv1d);
