// A vector kernel: the softmax of rows of up to 128 floats, double-buffered.

#include "mistakes.h"

using namespace pto;

constexpr int64_t kRows = 8, kCols = 128;
constexpr int64_t kTileBytes = kRows * kCols * sizeof(float);

using Rows = Tile<TileType::Vec, float, kRows, kCols, BLayout::RowMajor, DYNAMIC, DYNAMIC>;
using Column = Tile<TileType::Vec, float, kRows, 1, BLayout::ColMajor, DYNAMIC, 1>;

AICORE void normalise(Rows& tile, Mistake mistake) {
  Rows scratch(kRows, kCols);
  Column summary(tile.GetValidRow());
  TASSIGN(scratch, 3 * kTileBytes);
  TASSIGN(summary, 4 * kTileBytes);
  TROWMAX(summary, tile, scratch);  // finds uses_before_load
  vector_barrier();
  TROWEXPANDSUB(tile, tile, summary);  // blames no_barrier never_loads
  if (mistake != Mistake::no_barrier) vector_barrier();
  TEXP(tile, tile);  // finds no_barrier
  vector_barrier();
  TROWSUM(summary, tile, scratch);
  vector_barrier();
  TROWEXPANDDIV(tile, tile, summary);
}

__global__ AICORE void softmax(__gm__ float* out, __gm__ float* x, int64_t rows, int64_t cols, Mistake mistake) {
  set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);                                        // blames raises_twice
  if (mistake == Mistake::raises_twice) set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);  // finds raises_twice
  if (mistake != Mistake::waits_unraised) set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID1);
  if (mistake == Mistake::foreign_pipe) pipe_barrier(PIPE_FIX);  // finds foreign_pipe

  int slot = 0;
  const int64_t first = mistake == Mistake::blocks_overlap ? 0 : block_idx * kRows;
  for (int64_t row = first; row < rows; row += block_num * kRows, slot ^= 1) {
    const int64_t height = mistake == Mistake::past_tensor ? kRows : min(kRows, rows - row);
    const Matrix<float> from(x + row * cols, {height, cols}, {cols}), to(out + row * cols, {height, cols}, {cols});
    Rows tile(height, cols);
    TASSIGN(tile, slot * kTileBytes + (mistake == Mistake::misaligned ? 16 : 0));
    if (mistake == Mistake::past_buffer) TASSIGN(tile, 256 * 1024);

    wait_flag(PIPE_MTE3, PIPE_MTE2, slot);  // finds waits_unraised
    if (mistake != Mistake::never_loads) {
      TLOAD(tile, from);  // finds past_buffer misaligned overwrites_before_use, blames uses_before_load
    }
    if (mistake != Mistake::uses_before_load) hand_over(PIPE_MTE2, PIPE_V);
    normalise(tile, mistake);
    hand_over(PIPE_V, PIPE_MTE3);
    if (mistake == Mistake::overwrites_before_use) set_flag(PIPE_MTE3, PIPE_MTE2, slot);
    TSTORE(to, tile);  // finds blocks_overlap never_loads past_tensor, blames blocks_overlap overwrites_before_use
    if (mistake != Mistake::overwrites_before_use) set_flag(PIPE_MTE3, PIPE_MTE2, slot);  // finds leaves_raised
    vector_barrier();
  }

  wait_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);
  if (mistake != Mistake::leaves_raised) wait_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID1);
}

extern "C" void launch(uint32_t blocks, float* out, float* x, int64_t rows, int64_t cols, Mistake mistake) {
  softmax<<<blocks, nullptr, nullptr>>>(out, x, rows, cols, mistake);
}
