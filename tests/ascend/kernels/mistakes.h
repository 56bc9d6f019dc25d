#pragma once

// Each kernel here is sound until its launcher names one of these. A line that a mistake is reported at ends in
// "finds" and its name, and the other line of that finding in "blames".

#include <pto/pto-inst.hpp>

enum class Mistake : uint8_t {
  none,
  uses_before_load,
  overwrites_before_use,
  blocks_overlap,
  waits_unraised,
  raises_twice,
  leaves_raised,
  foreign_pipe,
  past_buffer,
  misaligned,
  never_loads,
  past_tensor,
  no_barrier,
  signals_early,
  never_signals,
  never_waits_back,
};

template <class T>
using Matrix =
    pto::GlobalTensor<T, pto::Shape<1, 1, 1, pto::DYNAMIC, pto::DYNAMIC>, pto::Stride<1, 1, 1, pto::DYNAMIC, 1>>;

AICORE inline void hand_over(pipe_t from, pipe_t to) {
  set_flag(from, to, EVENT_ID7);
  wait_flag(from, to, EVENT_ID7);
}

AICORE inline void vector_barrier() {
#if __CCE_AICORE__ == 220
  pipe_barrier(PIPE_V);
#endif
}
