// Number the history and x together, as places: token t reads places t to t + W - 1. With d_sum the gradient before the
// activation, place p gets the sum over w of weight[w] d_sum[p - w]. That is a causal convolution too, with the taps
// reversed, so two windows slide forwards together: the inputs, from which the sums are recomputed, and d_sum.

#include <algorithm>
#include <cstring>

#include "convolution/causal_conv1d/cpu_window.h"
#include "core/executor.h"
#include "gemm/gemm.h"
#include "simd/math.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;

constexpr Index kBlockChannels = kBlockElements / kBlockTokens;

// Calls move(tile rows, matrix rows) where the two overlap. Their first rows stand for the given places.
template <class Move>
void where_both(const Tile& tile, Index tile_place, const MatrixView& matrix, Index matrix_place, Move move) {
  const Range both{std::max(tile_place, matrix_place), std::min(tile_place + tile.rows, matrix_place + matrix.rows)};
  if (both.size() <= 0) return;
  move(tile.row_range({both.begin - tile_place, both.end - tile_place}),
       matrix.row_range({both.begin - matrix_place, both.end - matrix_place}));
}

// One task's block of channels.
class Strip {
 public:
  // `totals` gathers the gradients of the W taps and then of the bias, unless it has no rows.
  Strip(const CausalConv1dBackwardParams& params, Range channels, const Tile& totals)
      : params_(params),
        forward_(params.forward),
        channels_(channels),
        width_(forward_.weight.sizes[1]),
        lag_(width_ - 1),
        tokens_(forward_.x.sizes[2]),
        totals_(totals) {
    const MatrixView taps = forward_.weight.matrix().transposed().col_range(channels);
    tile::load(weight_, taps);
    for (Index tap = 0; tap < width_; ++tap) std::copy_n(weight_[lag_ - tap], weight_.cols, reversed_[tap]);
    if (forward_.bias) tile::load(bias_, forward_.bias.matrix().col_range(channels));
  }

  void run(Index batch, Range places) {
    batch_ = batch;
    // The sums just before these places belong to another task, but reach into them.
    const Index start = std::max<Index>(places.begin - lag_, 0);
    std::fill_n(inputs_.data, lag_ * inputs_.stride, 0.0f);
    std::fill_n(d_sums_.data, lag_ * d_sums_.stride, 0.0f);
    load_inputs(inputs_.row_range({0, lag_}), start);
    for (Index first = start, count = 0; first < places.end; first += count) {
      const bool owned = first >= places.begin;
      count = std::min(kBlockTokens, (owned ? places.end : places.begin) - first);
      const Index tokens = std::clamp<Index>(tokens_ - first, 0, count);
      find_d_sums(first, tokens);
      std::fill_n(d_sums_[lag_ + tokens], (count - tokens) * d_sums_.stride, 0.0f);
      if (owned && totals_.rows > 0) add_to_totals(tokens);
      if (owned && (params_.d_x || params_.d_history)) write_d_inputs(first, count);
      for (const Tile& window : {inputs_, d_sums_}) {
        std::memmove(window.data, window[count], lag_ * window.stride * sizeof(float));
      }
    }
  }

 private:
  Tile zeros(Index rows) { return Tile::zeros(scratch_, rows, round_up(channels_.size(), kPacketLength)); }
  MatrixView part_of(const TensorView& tensor) const {
    return tensor ? tokens_of(tensor, batch_, channels_) : MatrixView{};
  }

  void load_inputs(const Tile& tile, Index place) const {
    where_both(tile, place, part_of(forward_.history), 0, tile::load);
    where_both(tile, place, part_of(forward_.x), lag_, tile::load);
  }

  void find_d_sums(Index first, Index tokens) {
    const MatrixView x = part_of(forward_.x);
    const MatrixView d_out = part_of(forward_.out);
    if (forward_.silu || totals_.rows > 0) load_inputs(inputs_.row_range({lag_, lag_ + tokens}), first + lag_);
    where_both(d_sums_.row_range({lag_, lag_ + tokens}), first, d_out, 0, tile::load);
    for (Index row = 0; row < tokens; ++row) {
      const Index token = first + row;
      if (const Index later = token + kBlockTokens; later < tokens_) {
        prefetch_row(x, later);
        prefetch_row(d_out, later);
      }
      float* d_sum = d_sums_[lag_ + row];
      bool* visible = forward_.seq_idx ? visible_ + row * width_ : nullptr;
      if (visible != nullptr &&
          !mark_visible(visible, forward_.seq_idx.select(0, batch_), token, {token - lag_, token + 1})) {
        std::fill_n(d_sum, d_sums_.stride, 0.0f);
      } else if (forward_.silu) {
        convolve_token(d_sum, inputs_.row_range({row, row + width_}), weight_, bias_.data, visible,
                       [d_sum](const Packet& sums, Index col) {
                         const auto chain = [](F32 sum, F32 gradient) { return simd::silu_slope(sum) * gradient; };
                         return map_packets(chain, sums, load_packet(d_sum + col));
                       });
      }
    }
  }

  // A block's terms are summed apart, which keeps the rounding error of long sequences down.
  void add_to_totals(Index tokens) const {
    const auto add = [](F32 a, F32 b) { return a + b; };
    const auto add_product = [](F32 a, F32 b, F32 sum) { return simd::fma(a, b, sum); };
    const Tile inputs = inputs_;
    const Tile d_sums = d_sums_.row_range({lag_, d_sums_.rows});
    const bool* visible = forward_.seq_idx ? visible_ : nullptr;
    for (Index tap = 0; tap <= width_; ++tap) {
      for (Index col = 0; col < inputs.cols; col += kPacketLength) {
        Packet sums{};
        for (Index row = 0; row < tokens; ++row) {
          const Packet d_sum = load_packet(d_sums[row] + col);
          if (tap == width_) {
            sums = map_packets(add, d_sum, sums);
          } else if (visible == nullptr || visible[row * width_ + tap]) {
            sums = map_packets(add_product, d_sum, load_packet(inputs[row + tap] + col), sums);
          }
        }
        store_packet(totals_[tap] + col, map_packets(add, sums, load_packet(totals_[tap] + col)));
      }
    }
  }

  void write_d_inputs(Index first, Index count) {
    const MatrixView d_x = part_of(params_.d_x);
    const Tile d_inputs = d_inputs_.row_range({0, count});
    // The new history is a copy of the last places, so its gradient goes where a bias would.
    const bool ends = forward_.new_history && first + count > tokens_;
    if (ends) where_both(d_inputs, first, part_of(forward_.new_history), tokens_, tile::load);
    for (Index row = 0; row < count; ++row) {
      const Index token = first + row - lag_;
      if (const Index later = token + kBlockTokens; later >= 0 && later < d_x.rows) prefetch_row(d_x, later);
      bool* visible = forward_.seq_idx && token >= 0 ? visible_ : nullptr;
      if (visible != nullptr) mark_visible(visible, forward_.seq_idx.select(0, batch_), token, {token, token + width_});
      convolve_token(d_inputs[row], d_sums_.row_range({row, row + width_}), reversed_,
                     ends && first + row >= tokens_ ? d_inputs[row] : nullptr, visible,
                     [](const Packet& sums, Index) { return sums; });
    }
    const auto store = [](const Tile& tile, const MatrixView& matrix) { tile::store(matrix, tile); };
    where_both(d_inputs, first, part_of(params_.d_history), 0, store);
    where_both(d_inputs, first, d_x, lag_, store);
  }

  const CausalConv1dBackwardParams& params_;
  const CausalConv1dParams& forward_;
  Range channels_;
  Index width_;
  Index lag_;
  Index tokens_;
  Index batch_ = 0;
  Tile totals_;
  Scratch scratch_;
  Tile weight_ = zeros(width_);
  Tile reversed_ = zeros(width_);
  Tile bias_ = zeros(1);
  Tile inputs_ = zeros(lag_ + kBlockTokens);  // from the block's first place on
  Tile d_sums_ = zeros(lag_ + kBlockTokens);  // from W - 1 tokens before the block
  Tile d_inputs_ = zeros(kBlockTokens);
  bool* visible_ = scratch_.take<bool>(kBlockTokens * width_);
};

}  // namespace

void causal_conv1d_backward(const CausalConv1dBackwardParams& params) {
  const Index batches = params.forward.x.sizes[0];
  const Index channels = params.forward.x.sizes[1];
  const Index width = params.forward.weight.sizes[1];
  const Index places = params.forward.x.sizes[2] + width - 1;
  const Index blocks = ceil_div(channels, kBlockChannels);
  if (blocks == 0) return;

  // The batch's places, end to end, are cut only to feed idle threads. Each piece has totals of its own.
  const Index most_pieces = batches * places / std::max(4 * kBlockTokens, 4 * width);
  const Index pieces = std::clamp<Index>(most_pieces, 1, ceil_div(Index{4} * thread_count(), blocks));
  const Index sums = params.d_weight || params.d_bias ? width + 1 : 0;
  Scratch scratch;
  const Tile totals = Tile::zeros(scratch, pieces * sums, round_up(channels, kPacketLength));

  const Index elements = std::min(channels, kBlockChannels) * (batches * places / pieces + 2 * width);
  parallel_ranges(blocks * pieces, kElementsWorthATask / elements, [&](Range tasks) {
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index piece = task / blocks;
      const Range block = share(channels, blocks, task % blocks, kBlockChannels);
      Strip strip(params, block,
                  sums == 0 ? Tile{} : totals.row_range({piece * sums, (piece + 1) * sums}).col_range(block));
      for (Range left = share(batches * places, pieces, piece); left.size() > 0;) {
        const Index first = left.begin % places;
        const Index count = std::min(left.size(), places - first);
        strip.run(left.begin / places, {first, first + count});
        left.begin += count;
      }
    }
  });

  const auto total = [&](Index sum) {
    return MatrixView{totals[sum], DType::f32, pieces, channels, sums * totals.stride, 1};
  };
  for (Index tap = 0; tap < width && params.d_weight; ++tap)
    gemm::sum_rows(params.d_weight.select(1, tap).matrix(), total(tap));
  if (params.d_bias) gemm::sum_rows(params.d_bias.matrix(), total(width));
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(causal_conv1d_backward);
