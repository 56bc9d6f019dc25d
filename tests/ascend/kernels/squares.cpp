// A mixed kernel: relu(x x) for matrices of 32 x 32. The cube core squares each into its block's workspace, and each
// vector core finishes half of the rows.

#include "mistakes.h"

using namespace pto;

constexpr int64_t kSide = 32, kHalf = kSide / 2, kElements = kSide * kSide;
constexpr int kFilled = 0, kEmptied = 1;

AICORE void signal_across(pipe_t pipe, int id) {
#if __CCE_AICORE__ == 220
  ffts_cross_core_sync(pipe, 1 | 2 << 4 | id << 8);
#else
  set_intra_block(pipe, id);
  if (get_subblockdim() == 1) set_intra_block(pipe, id + 16);
#endif
}

AICORE void wait_across([[maybe_unused]] pipe_t pipe, int id) {
#if __CCE_AICORE__ == 220
  wait_flag_dev(id);
#else
  wait_intra_block(pipe, id);
  if (get_subblockdim() == 1) wait_intra_block(pipe, id + 16);
#endif
}

#ifdef __DAV_CUBE__

AICORE void take_part(__gm__ float* /*out*/, __gm__ half* x, __gm__ float* slot, Mistake mistake) {
  Tile<TileType::Mat, half, kSide, kSide, BLayout::ColMajor, kSide, kSide, SLayout::RowMajor> staged;
  TileLeft<half, kSide, kSide> left;
  TileRight<half, kSide, kSide> right;
  TileAcc<float, kSide, kSide> square;
  TASSIGN(staged, 0);
  TASSIGN(left, mistake == Mistake::past_buffer ? 64 * 1024 : 0);
  TASSIGN(right, 0);
  TASSIGN(square, 0);
  const Matrix<float> to(slot, {kSide, kSide}, {kSide});

  TLOAD(staged, Matrix<half>(x, {kSide, kSide}, {kSide}));
  hand_over(PIPE_MTE2, PIPE_MTE1);
  TMOV(left, staged);  // finds past_buffer
  TMOV(right, staged);
  hand_over(PIPE_MTE1, PIPE_M);
  TMATMUL(square, left, right);
  hand_over(PIPE_M, PIPE_FIX);
  if (mistake != Mistake::never_waits_back) wait_across(PIPE_FIX, kEmptied);
  if (mistake == Mistake::signals_early) signal_across(PIPE_FIX, kFilled);
  TSTORE(to, square);  // finds blocks_overlap never_waits_back, blames signals_early
  if (mistake != Mistake::signals_early && mistake != Mistake::never_signals) signal_across(PIPE_FIX, kFilled);
  pipe_barrier(PIPE_ALL);
}

#else

AICORE void take_part(__gm__ float* out, __gm__ half* /*x*/, __gm__ float* slot, Mistake mistake) {
  Tile<TileType::Vec, float, kHalf, kSide> rows;
  TASSIGN(rows, mistake == Mistake::misaligned ? 4 : 0);
  const int64_t own = get_subblockid() * kHalf * kSide;
  const Matrix<float> from(slot + own, {kHalf, kSide}, {kSide});
  const Matrix<float> to(out + own + (mistake == Mistake::past_tensor ? kSide : 0), {kHalf, kSide}, {kSide});

  wait_across(PIPE_MTE2, kFilled);  // finds never_signals
  if (mistake != Mistake::never_loads) {
    TLOAD(rows, from);  // finds signals_early misaligned, blames never_waits_back uses_before_load
  }
  signal_across(PIPE_MTE2, kEmptied);
  if (mistake != Mistake::uses_before_load) hand_over(PIPE_MTE2, PIPE_V);
  if (mistake == Mistake::foreign_pipe) wait_flag(PIPE_M, PIPE_V, EVENT_ID0);  // finds foreign_pipe
  TRELU(rows, rows);  // finds uses_before_load, blames never_loads
  hand_over(PIPE_V, PIPE_MTE3);
  TSTORE(to, rows);  // finds never_loads past_tensor
  pipe_barrier(PIPE_ALL);
}

#endif

extern "C" __global__ AICORE void squares(__gm__ float* out, __gm__ half* x, __gm__ float* workspace, int64_t count,
                                          Mistake mistake) {
  const bool is_cube = get_subblockdim() == 1;
  __gm__ float* slot = workspace + (mistake == Mistake::blocks_overlap ? 0 : get_block_idx()) * kElements;
  if (!is_cube) signal_across(PIPE_MTE2, kEmptied);
  for (int64_t each = get_block_idx(); each < count; each += get_block_num()) {
    take_part(out + each * kElements, x + each * kElements, slot, mistake);
  }
  if (is_cube) wait_across(PIPE_FIX, kEmptied);
}

extern "C" void launch(uint32_t blocks, float* out, half* x, float* workspace, int64_t count, Mistake mistake) {
  squares<<<blocks, nullptr, nullptr>>>(out, x, workspace, count, mistake);
}
