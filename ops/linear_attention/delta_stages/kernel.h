#pragma once

// The delta rule as five stages, with the inverse of I + L to be taken between the second and the third.
//
// Formulas are for one chunk and value head; i and j count its tokens. Gates have D = 1 channel, or one for each of a
// key's K. Keys and queries have HK heads, and value head h uses head h / (H / HK). Row i of a chunk's C x C matrix is
// stored with token i. NC counts the chunks of all N sequences.

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// How a stage cuts its [B, H, T, ...] tensors, as core/sequences.h describes.
struct Chunking {
  const char* op = "delta_stages";          // the name that errors give
  Index length = 0;                         // C, which is positive
  TensorView cu_seqlens{};                  // [N + 1] from 0 to T, with B = 1; optional, or else N = B
  const char* count_from = "total_chunks";  // the argument that errors blame for a wrong NC
};

// G(i) = sum over j <= i of g(j)
struct ChunkCumsumParams {
  Chunking chunking;
  TensorView gates;  // [B, H, T, any]

  TensorView gate_sums;  // likewise
};

// L(i, j) = mask(i, j) beta(i) sum over the channels of k(i) k(j) exp(G(i) - G(j))
// It is 0 wherever the mask is, whatever the other factors, and past the end of a short chunk.
struct ChunkScoresParams {
  Chunking chunking;
  TensorView k;          // [B, HK, T, K]
  TensorView gate_sums;  // [B, H, T, D]
  TensorView beta;       // [B, H, T, 1]
  TensorView mask{};     // [C, C]; optional, ones below the diagonal by default

  TensorView scores;  // [B, H, T, C]
};

// w(i) = sum over all j of A(i, j) beta(j) exp(G(j)) k(j)
// u(i) = sum over all j of A(i, j) beta(j) v(j)
struct ChunkWyParams {
  Chunking chunking;
  TensorView k;          // [B, HK, T, K]
  TensorView v;          // [B, H, T, V]
  TensorView gate_sums;  // [B, H, T, D]
  TensorView beta;       // [B, H, T, 1]
  TensorView inverse;    // [B, H, T, C]; A need not be a triangle

  TensorView w;  // [B, H, T, K]
  TensorView u;  // [B, H, T, V]
};

// From the state S [K, V] that a chunk receives:
//   corrected(i) = u(i) - S'w(i)
//   next S       = diag(exp(G(last))) S + sum over i of (exp(G(last) - G(i)) k(i)) corrected(i)'
// The state passes from chunk to chunk in fp32.
struct ChunkStatesParams {
  Chunking chunking;
  TensorView k;                // [B, HK, T, K]
  TensorView w;                // [B, H, T, K]
  TensorView u;                // [B, H, T, V]
  TensorView gate_sums;        // [B, H, T, D]
  TensorView initial_state{};  // [N, H, K, V]; optional, zeros by default

  TensorView states;         // [NC, H, K, V], what each chunk receives
  TensorView corrected;      // [B, H, T, V]
  TensorView final_state{};  // [N, H, K, V]; optional
};

// out(i) = S'(exp(G(i)) q(i)) + sum over j of P(i, j) corrected(j)
// P(i, j) = mask(i, j) sum over the channels of q(i) k(j) exp(G(i) - G(j)), and 0 wherever the mask is.
// A causal mask hides every j > i. If this one does not, the exponents there are at most 0.
struct ChunkOutputParams {
  Chunking chunking;
  TensorView q;          // [B, HK, T, K]
  TensorView k;          // [B, HK, T, K]
  TensorView corrected;  // [B, H, T, V]
  TensorView states;     // [NC, H, K, V]
  TensorView gate_sums;  // [B, H, T, D]
  TensorView mask;       // [C, C]

  TensorView out;  // [B, H, T, V]
};

TEGULA_API extern const Kernel<ChunkCumsumParams> chunk_cumsum;
TEGULA_API extern const Kernel<ChunkScoresParams> chunk_scores;
TEGULA_API extern const Kernel<ChunkWyParams> chunk_wy;
TEGULA_API extern const Kernel<ChunkStatesParams> chunk_states;
TEGULA_API extern const Kernel<ChunkOutputParams> chunk_output;

}  // namespace tegula
