#pragma once

// A chunk in shared memory, with all done that does not depend on the state. With D[i, j] the decay from token j to
// token i, and S the state before the chunk:
//   errors  = V - diag(decay since the start) K S
//   updates = solver errors,  for solver = diag(beta) (I + strict lower triangle of (K K' o D) diag(beta))^-1
//   out     = diag(decay since the start) Q S + scores updates,  for scores = lower triangle of Q K' o D
//   S       = decay of the chunk S + K' diag(decay until the end) updates
// Each row of an operand is in a unit of its own (see cuda/fragments.cuh), which is folded into the factors that
// follow.

#include "cuda/fragments.cuh"

namespace tegula::cuda {

// One token for each lane.
inline constexpr int kChunk = kWarp;
inline constexpr int kChunkTiles = kChunk / kTile;

// Scaled numbers are below 2 to these powers.
inline constexpr int kFullBits = 15;
inline constexpr int kKeyBits = 3;
inline constexpr int kSolverBits = 5;  // for the sum of a row's sizes, so that updates need no scaling of their own
inline constexpr int kErrorBits = kFullBits - kSolverBits;

// A number for each token, ordered so that a lane gets those of its columns of a tile at once.
class PerToken {
 public:
  TEGULA_DEVICE void set(int token, float value) {
    quads_[token / kTile * 4 + token % 8 / 2][token % kTile / 8 * 2 + token % 2] = value;
  }
  TEGULA_DEVICE Floats<4> of_tile(int tile) const { return quads_[4 * tile + lane_index() % 4]; }

 private:
  std::array<Floats<4>, kChunk / 4> quads_;
};

// `Pieces` is 1 if q, k and v all have half types. Otherwise all three arrive as fp32.
template <int Width, int Pieces>
struct Chunk {
  static constexpr int kWidth = Width;
  static constexpr int kPieces = Pieces;
  // Registers limit the warps that hold a state.
  static constexpr int kColumns = Width <= 128 ? 128 : 64;
  static constexpr int kWarps = Width <= 128 ? 12 : 8;

  using Keys = Operand<kChunk, Width, Pieces>;
  using Square = Operand<kChunk, kChunk, 2>;
  using Line = std::array<Floats<4>, kChunk / 4>;

  Keys keys, queries;
  Operand<kChunk, kColumns, Pieces> values;  // as they arrived
  Square solver, scores;                     // apart from the tile above the diagonal
  PerToken key_factor, query_factor;         // for K S and Q S
  PerToken score_factor;
  PerToken carry;  // what takes an update to the chunk's end
  float decay;

  // Through these the lanes that prepare it tell each other of their tokens.
  Line token_decays, column_factors;
};

}  // namespace tegula::cuda
