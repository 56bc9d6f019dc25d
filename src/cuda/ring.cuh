#pragma once

#include <algorithm>
#include <array>

#include "cuda/math.cuh"

namespace tegula::cuda {

// Takes the block's shared memory, to hand a series of items from some warps to others. Writers take turns, each
// filling whole items. Every reader reads every item, at its own pace. Each lane arrives at a barrier itself, since
// compute-sanitizer does not see that one lane can speak for its warp.
template <class Item>
class Ring {
 public:
  static constexpr int kLongest = 8;

  static constexpr int longest_in(int shared_bytes) {
    return std::min(kLongest, (shared_bytes - kHeaderBytes) / static_cast<int>(sizeof(Item)));
  }

  static constexpr int bytes(int length) { return kHeaderBytes + length * static_cast<int>(sizeof(Item)); }

  // All threads of the block make it, each warp with a seat of its own. The readers have the first seats and the
  // writers the next. With more writers than places, one could get two laps ahead of a barrier.
  TEGULA_DEVICE Ring(int length, int readers, int writers, int seat)
      : length_(length), writers_(writers), first_turn_(seat - readers) {
    if (threadIdx.x < kLongest) {
      header().filled[threadIdx.x].initialise(kWarp);
      header().emptied[threadIdx.x].initialise(readers * kWarp);
    }
    __syncthreads();
  }

  TEGULA_DEVICE bool is_reader() const { return first_turn_ < 0; }
  // The first item that this warp writes.
  TEGULA_DEVICE int first_turn() const { return first_turn_; }

  // Each calls visit(item, its number).
  template <class Visit>
  TEGULA_DEVICE void read(Index count, Visit visit) const {
    walk(0, count, 1, [&](int place, int lap, Index number) {
      header().filled[place].await(lap);
      visit(static_cast<const Item&>(item(place)), number);
      header().emptied[place].arrive();
    });
  }

  template <class Visit>
  TEGULA_DEVICE void write(Index count, Visit visit) const {
    walk(first_turn(), count, writers_, [&](int place, int lap, Index number) {
      if (number >= length_) header().emptied[place].await(lap ^ 1);
      visit(item(place), number);
      header().filled[place].arrive();
    });
  }

 private:
  struct alignas(16) Header {
    std::array<Barrier, kLongest> filled, emptied;
  };
  static constexpr int kHeaderBytes = sizeof(Header);

  static TEGULA_DEVICE Header& header() { return *shared_memory<Header>(); }
  static TEGULA_DEVICE Item& item(int place) { return reinterpret_cast<Item*>(&header() + 1)[place]; }

  template <class Visit>
  TEGULA_DEVICE void walk(int first, Index count, int step, Visit visit) const {
    int place = first;
    int lap = 0;
    TEGULA_NO_UNROLL
    for (Index number = first; number < count; number += step) {
      visit(place, lap, number);
      place += step;
      if (place >= length_) {
        place -= length_;
        lap ^= 1;
      }
    }
  }

  int length_;
  int writers_;
  int first_turn_;
};

}  // namespace tegula::cuda
