// A cube kernel: c = a b, for any sizes, with a block for each tile of c.

#include "mistakes.h"

using namespace pto;

constexpr int64_t kSide = 64;
constexpr int64_t kTileBytes = kSide * kSide * sizeof(half);

using Staged = Tile<TileType::Mat, half, kSide, kSide, BLayout::ColMajor, DYNAMIC, DYNAMIC, SLayout::RowMajor>;

__global__ AICORE void matmul(__gm__ float* c, __gm__ half* a, __gm__ half* b, int64_t m, int64_t n, int64_t k,
                              Mistake mistake) {
  const int64_t tile = mistake == Mistake::blocks_overlap ? 0 : get_block_idx();
  const int64_t across = (n + kSide - 1) / kSide;
  const int64_t row = tile / across * kSide, col = tile % across * kSide;
  const int64_t height = mistake == Mistake::past_tensor ? kSide : min(kSide, m - row);
  const int64_t width = min(kSide, n - col);
  TileAcc<float, kSide, kSide, DYNAMIC, DYNAMIC> sums(height, width);
  TASSIGN(sums, mistake == Mistake::past_buffer ? 256 * 1024 : 0);

  if (mistake != Mistake::waits_unraised) set_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID0);  // blames raises_twice
  if (mistake == Mistake::raises_twice) set_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID0);    // finds raises_twice
  if (mistake == Mistake::foreign_pipe) set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);       // finds foreign_pipe
  for (int64_t done = 0; done < k; done += kSide) {
    const int64_t depth = min(kSide, k - done);
    const Matrix<half> from_a(a + row * k + done, {height, depth}, {k});
    const Matrix<half> from_b(b + done * n + col, {depth, width}, {n});
    Staged staged_a(height, depth), staged_b(depth, width);
    TileLeft<half, kSide, kSide, DYNAMIC, DYNAMIC> left(height, depth);
    TileRight<half, kSide, kSide, DYNAMIC, DYNAMIC> right(depth, width);
    TASSIGN(staged_a, 0);
    TASSIGN(staged_b, kTileBytes + (mistake == Mistake::misaligned ? 8 : 0));
    TASSIGN(left, 0);
    TASSIGN(right, 0);

    wait_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID0);                    // finds waits_unraised
    if (mistake != Mistake::never_loads) TLOAD(staged_a, from_a);  // blames uses_before_load
    TLOAD(staged_b, from_b);                                       // finds misaligned
    if (mistake != Mistake::uses_before_load) hand_over(PIPE_MTE2, PIPE_MTE1);
    if (mistake != Mistake::overwrites_before_use) hand_over(PIPE_M, PIPE_MTE1);
    TMOV(left, staged_a);  // finds uses_before_load overwrites_before_use, blames never_loads
    TMOV(right, staged_b);
    set_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID0);  // finds leaves_raised
    hand_over(PIPE_MTE1, PIPE_M);
    if (done == 0) TMATMUL(sums, left, right);  // finds past_buffer, blames overwrites_before_use
    if (done > 0) TMATMUL_ACC(sums, sums, left, right);
  }
  if (mistake != Mistake::leaves_raised) wait_flag(PIPE_MTE1, PIPE_MTE2, EVENT_ID0);

  hand_over(PIPE_M, PIPE_FIX);
  const Matrix<float> to(c + row * n + col, {height, width}, {n});
  TSTORE(to, sums);  // finds blocks_overlap never_loads past_tensor, blames blocks_overlap
}

extern "C" void launch(float* c, half* a, half* b, int64_t m, int64_t n, int64_t k, Mistake mistake) {
  const int64_t blocks = (m + kSide - 1) / kSide * ((n + kSide - 1) / kSide);
  matmul<<<blocks, nullptr, nullptr>>>(c, a, b, m, n, k, mistake);
}
