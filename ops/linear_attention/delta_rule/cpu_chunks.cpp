// Unrolling a chunk from its incoming state S gives, with F(i) the decay since the chunk began and D(i, j) the decay
// from token j to token i:
//   u(i)   = beta(i) (v(i) - F(i) S'k(i) - sum over j < i  of D(i, j) (k(i) . k(j)) u(j))
//   out(i) =                 F(i) S'q(i) + sum over j <= i of D(i, j) (q(i) . k(j)) u(j)
//   next S = F(last) S + sum over j of D(last, j) k(j) u(j)'
// Nearly all the work is two products with the state, which stays in the cache. Forward substitution finds u: it is
// stable on correlated keys, where series for the inverse are not. Decays are products of each token's own, never
// differences of summed gates, so a strong gate costs the later ones no accuracy.

#include <algorithm>

#include "linear_attention/delta_rule/cpu_advance.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

class ChunkKernel {
 public:
  ChunkKernel(Scratch& scratch, const Head& head, const Tile& state)
      : head_(head),
        state_(state),
        inputs_(scratch, head, kChunk),
        key_columns_(Tile::zeros(scratch, state.rows, kChunk)),
        scores_(Tile::zeros(scratch, 2 * kChunk, kChunk)),
        readings_(Tile::zeros(scratch, 2 * kChunk, state.cols)),
        state_decay_(Tile::uninitialised(scratch, 1, state.rows).data) {}

  void advance(Range chunk, Range next) {
    inputs_.load(chunk);
    const Index count = chunk.size();
    weigh_tokens();
    tile::mma(readings_, inputs_.readers(), state_);

    constexpr Index kWide = 4;
    Index col = 0;
    for (; col + kWide * kLanes <= state_.cols; col += kWide * kLanes) substitute<kWide>(col, next);
    for (; col < state_.cols; col += kLanes) substitute<1>(col, next);

    if (head_.wants_out) tile::store(head_.out.row_range(chunk), readings_.row_range({count, 2 * count}));
    tile::mma(state_, key_columns_.corner(state_.rows, count), readings_, tile::Update(state_decay_));
  }

 private:
  // Leaves the weights of earlier tokens in scores_, and the keys decayed to the chunk's end in key_columns_.
  void weigh_tokens() {
    const Index count = inputs_.count;
    tile::load(key_columns_, inputs_.keys().transposed());
    tile::mma(scores_, inputs_.readers(), key_columns_.corner(state_.rows, count));

    std::array<F32, kChunk / kLanes> between{};
    F32 lanes{};
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = static_cast<float>(lane);
    float since = 1;
    for (Index token = 0; token < count; ++token) {
      const float decay = inputs_.decay[token];
      since_start_[token] = since *= decay;
      TEGULA_UNROLL for (Index col = 0; col < kChunk; col += kLanes) {
        F32& decays = between[col / kLanes];
        decays = lanes == static_cast<float>(token - col) ? simd::broadcast(1) : decays * decay;
        simd::store(scores_[token] + col, simd::load(scores_[token] + col) * decays * -inputs_.beta[token]);
        simd::store(scores_[count + token] + col, simd::load(scores_[count + token] + col) * decays);
      }
    }
    for (Index row = 0; row < state_.rows; ++row) {
      TEGULA_UNROLL for (Index col = 0; col < kChunk; col += kLanes) {
        simd::store(key_columns_[row] + col, simd::load(key_columns_[row] + col) * between[col / kLanes]);
      }
    }
    std::fill_n(state_decay_, state_.rows, since);
  }

  // Turns S'k into u and S'q into the output, in place, for some columns. The next chunk is fetched meanwhile.
  template <int Vectors>
  void substitute(Index col, Range& unfetched) const {
    const Index count = inputs_.count;
    const Index fetch_every = std::max<Index>(state_.cols / (Index{Vectors} * kLanes), 1);
    for (Index token = 0; token < count; ++token) {
      if (token % fetch_every == 0 && unfetched.size() > 0) inputs_.prefetch(unfetched.begin++);
      float* update_row = readings_[token] + col;
      float* out_row = readings_[count + token] + col;
      const float* key_weights = scores_[token];
      const float* query_weights = scores_[count + token];
      const F32 since = simd::broadcast(since_start_[token]);

      std::array<F32, Vectors> update;
      std::array<F32, Vectors> out;
      TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
        const F32 value = simd::load(inputs_.values[token] + col + vector * kLanes);
        update[vector] = simd::fma(-since, simd::load(update_row + vector * kLanes), value) * inputs_.beta[token];
        out[vector] = since * simd::load(out_row + vector * kLanes);
      }
      for (Index earlier = 0; earlier < token; ++earlier) {
        TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
          const F32 u = simd::load(readings_[earlier] + col + vector * kLanes);
          update[vector] = simd::fma(simd::broadcast(key_weights[earlier]), u, update[vector]);
          out[vector] = simd::fma(simd::broadcast(query_weights[earlier]), u, out[vector]);
        }
      }
      const F32 own_weight = simd::broadcast(query_weights[token]);
      TEGULA_UNROLL for (Index vector = 0; vector < Vectors; ++vector) {
        simd::store(update_row + vector * kLanes, update[vector]);
        simd::store(out_row + vector * kLanes, simd::fma(own_weight, update[vector], out[vector]));
      }
    }
  }

  const Head& head_;
  Tile state_;
  ChunkInputs inputs_;
  Tile key_columns_;
  Tile scores_;    // of the keys, then of the queries
  Tile readings_;  // likewise
  float* state_decay_;
  std::array<float, kChunk> since_start_{};
};

}  // namespace

void advance_by_chunks(const Head& head, Range tokens, const Tile& state) {
  Scratch scratch;
  ChunkKernel kernel(scratch, head, state);
  for (Index first = tokens.begin; first < tokens.end; first += kChunk) {
    const Index end = std::min(tokens.end, first + kChunk);
    kernel.advance({first, end}, {end, std::min(tokens.end, end + kChunk)});
  }
}

}  // namespace tegula::TEGULA_ISA
