#pragma once

// All the ordering that our kernels do. No other file names a flag.

#include "npu/device.h"

namespace tegula::npu {

// What `To` does from now on follows all that `From` has been given. No Ring may link the same two pipes.
template <pipe_t From, pipe_t To>
AICORE inline void order(int id = 0) {
  set_flag(From, To, static_cast<event_t>(id));
  wait_flag(From, To, static_cast<event_t>(id));
}

// Buffers that one pipe fills and another empties, in turn. With two or more, the first pipe runs ahead of the second.
template <pipe_t Producer, pipe_t Consumer, int Slots>
class Ring {
 public:
  // One use of a slot: the producer's instructions, then `pass`, then the consumer's.
  class Turn {
   public:
    AICORE explicit Turn(Ring& ring) : slot(ring.next_) {
      ring.next_ = (slot + 1) % Slots;
      wait_flag(Consumer, Producer, static_cast<event_t>(slot));
    }
    AICORE ~Turn() { set_flag(Consumer, Producer, static_cast<event_t>(slot)); }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    AICORE void pass() const { order<Producer, Consumer>(slot); }

    const int slot;
  };

  AICORE Ring() {
    for (int slot = 0; slot < Slots; ++slot) set_flag(Consumer, Producer, static_cast<event_t>(slot));
  }
  AICORE ~Ring() {
    for (int slot = 0; slot < Slots; ++slot) wait_flag(Consumer, Producer, static_cast<event_t>(slot));
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  AICORE Turn turn() { return Turn(*this); }

 private:
  int next_ = 0;
};

// Between a block's cube core and its two vector cores, which both take part. A signal follows all that its core has
// loaded and stored, and a wait comes before all that its core goes on to load and store.
class Partners {
 public:
  AICORE explicit Partners(int channel) : to_cube_(2 * channel), to_vectors_(2 * channel + 1) {}

  AICORE void signal() const {
    if constexpr (kOnCube) {
      order<PIPE_MTE2, PIPE_FIX>();
      send<PIPE_FIX>(to_vectors_);
    } else {
      order<PIPE_MTE2, PIPE_MTE3>();
      send<PIPE_MTE3>(to_cube_);
    }
  }

  AICORE void wait() const {
    const int id = kOnCube ? to_cube_ : to_vectors_;
#ifdef __DAV_C310__
    wait_intra_block(PIPE_MTE2, id);
    if constexpr (kOnCube) {
      wait_intra_block(PIPE_MTE2, id + kSecondVector);
    } else {
      order<PIPE_MTE2, PIPE_MTE3>(1);
    }
#else
    wait_flag_dev(id);
#endif
  }

 private:
  static constexpr int kSecondVector = 16;         // what an A5 cube core adds to an id
  static constexpr int kAcrossKinds = 2 << 4 | 1;  // mode 2, once

  template <pipe_t Pipe>
  AICORE static void send(int id) {
#ifdef __DAV_C310__
    set_intra_block(Pipe, id);
    if constexpr (kOnCube) set_intra_block(Pipe, id + kSecondVector);
#else
    ffts_cross_core_sync(Pipe, kAcrossKinds | id << 8);
#endif
  }

  int to_cube_, to_vectors_;
};

}  // namespace tegula::npu
