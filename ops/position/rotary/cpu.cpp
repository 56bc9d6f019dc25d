// A token's angles are converted once, and serve all its heads.

#include <algorithm>
#include <cstring>
#include <string>

#include "core/error.h"
#include "core/executor.h"
#include "position/rotary/kernel.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

constexpr int neighbour(int lane) { return lane ^ 1; }

TEGULA_INLINE F32 turned(F32 x, F32 cos, F32 partner, F32 sin) { return simd::fma(x, cos, partner * sin); }

// The rotation of one token. The channels that it turns form two runs, the halves, or one run of interleaved pairs.
class Rotation {
 public:
  Rotation(Scratch& scratch, const RotaryParams& params)
      : interleaved_(params.interleaved),
        runs_(interleaved_ ? 1 : 2),
        run_length_(2 * params.cos.sizes[2] / runs_),
        padded_(round_up(run_length_, kPacketLength)),
        angles_(Tile::zeros(scratch, 2, padded_)),
        streams_(padded_ == run_length_ && params.x.strides[3] == 1 && params.out.strides[3] == 1),
        staged_(Tile::zeros(scratch, streams_ ? 0 : params.x.sizes[2], std::max(runs_ * padded_, params.x.sizes[3]))) {}

  void set_angles(const MatrixView& cos, const MatrixView& sin) const {
    tile::load(angles_.row_range({0, 1}), cos);
    tile::load(angles_.row_range({1, 2}), sin);
    if (!interleaved_) return;
    // Each channel gets its own copy, with the sine's sign. Going backwards, nothing is overwritten before it is read.
    for (Index col = padded_ / 2 - kLanes; col >= 0; col -= kLanes) {
      const F32 c = simd::load(angles_[0] + col);
      const F32 s = simd::load(angles_[1] + col);
      simd::store(angles_[0] + 2 * col, simd::shuffle<simd::zipped<0>>(c, c));
      simd::store(angles_[0] + 2 * col + kLanes, simd::shuffle<simd::zipped<1>>(c, c));
      simd::store(angles_[1] + 2 * col, simd::shuffle<simd::zipped<0>>(-s, s));
      simd::store(angles_[1] + 2 * col + kLanes, simd::shuffle<simd::zipped<1>>(-s, s));
    }
  }

  // All three are [H, D]. `next` is fetched meanwhile.
  void apply(const MatrixView& out, const MatrixView& x, const MatrixView& next) const {
    if (streams_) {
      turn(out, x, next);
    } else {
      const auto run_of = [&](const MatrixView& heads, Index run) {
        return heads.block(0, run * run_length_, heads.rows, run_length_);
      };
      const auto staged = [&](Index run) { return staged_.col_range({run * padded_, (run + 1) * padded_}); };
      for (Index run = 0; run < runs_; ++run) tile::load(staged(run), run_of(x, run));
      const Tile runs = staged_.corner(x.rows, runs_ * padded_);
      turn(runs, runs, next);
      for (Index run = 0; run < runs_; ++run) tile::store(run_of(out, run), staged(run));
    }
    if (const Range rest{runs_ * run_length_, x.cols}; rest.size() > 0) copy(out.col_range(rest), x.col_range(rest));
  }

 private:
  // Here each run is `padded_` long.
  void turn(const MatrixView outs, const MatrixView xs, const MatrixView nexts) const {
    const Index length = padded_;
    const float* cosines = angles_[0];
    const float* sines = angles_[1];
    const bool interleaved = interleaved_;
    for (Index head = 0; head < xs.rows; ++head) {
      const RowStream x(xs, head);
      const RowStream out(outs, head);
      const RowStream next(nexts, head);
      for (Index col = 0; col < length; col += kPacketLength) {
        const Packet cos = load_packet(cosines + col);
        const Packet sin = load_packet(sines + col);
        const Packet a = x.load(col);
        next.prefetch(col);
        if (interleaved) {
          const auto turn_pairs = [](F32 v, F32 c, F32 s) { return turned(v, c, simd::shuffle<neighbour>(v, v), s); };
          out.store(col, map_packets(turn_pairs, a, cos, sin));
        } else {
          const Packet b = x.load(length + col);
          next.prefetch(length + col);
          out.store(col, map_packets([](F32 u, F32 c, F32 v, F32 s) { return turned(u, c, -v, s); }, a, cos, b, sin));
          out.store(length + col,
                    map_packets([](F32 v, F32 c, F32 u, F32 s) { return turned(v, c, u, s); }, b, cos, a, sin));
        }
      }
    }
  }

  void copy(const MatrixView& out, const MatrixView& x) const {
    if (x.col_stride == 1 && out.col_stride == 1) {
      const Index bytes = x.cols * size_of(x.dtype);
      for (Index head = 0; head < x.rows; ++head) std::memcpy(out.at(head, 0), x.at(head, 0), bytes);
    } else {
      tile::load(staged_, x);
      tile::store(out, staged_);
    }
  }

  bool interleaved_;
  Index runs_;
  Index run_length_;
  Index padded_;  // to whole packets
  Tile angles_;   // cosines, then sines
  bool streams_;
  Tile staged_;  // a token's heads, unless they stream
};

void check_positions(const TensorView& positions, Index bound) {
  for (Index sequence = 0; sequence < positions.sizes[0]; ++sequence) {
    const TensorView some = positions.select(0, sequence);
    for (Index token = 0; token < some.sizes[0]; ++token) {
      if (const Index position = some.integer(token); position < 0 || position >= bound) {
        refuse("apply_rotary", "positions", "in [0, " + std::to_string(bound) + ")", std::to_string(position));
      }
    }
  }
}

}  // namespace

void apply_rotary(const RotaryParams& params) {
  if (params.positions) check_positions(params.positions, params.cos.sizes[1]);
  const Index length = params.x.sizes[1];
  const Index token_size = params.x.sizes[2] * params.x.sizes[3];
  if (token_size == 0) return;
  parallel_ranges(params.x.sizes[0] * length, kElementsWorthATask / token_size, [&](Range tokens) {
    Scratch scratch;
    const Rotation rotation(scratch, params);
    for (Index index = tokens.begin; index < tokens.end; ++index) {
      const Index sequence = index / length;
      const Index token = index % length;
      const Index position = params.positions ? params.positions.select(0, sequence).integer(token) : token;
      const auto row_of = [&](const TensorView& table) { return table.unsqueezed(2).matrix_at(sequence, position); };
      rotation.set_angles(row_of(params.cos), row_of(params.sin));
      rotation.apply(params.out.matrix_at(sequence, token), params.x.matrix_at(sequence, token),
                     params.x.matrix_at(sequence, std::min(token + 1, length - 1)));
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(apply_rotary);
