#pragma once

#include <algorithm>
#include <array>

#include "cuda/math.cuh"
#include "cuda/queue.h"

namespace tegula::cuda {

// Takes the block's shared memory, to hand a series of items from its last warps to its first. Writers take turns, each
// filling whole items. Every reader reads every item, at its own pace.
template <class Item>
class Ring {
 public:
  static constexpr int kLongest = 8;

  static constexpr int longest_in(int shared_bytes) {
    return std::min(kLongest, (shared_bytes - kHeaderBytes) / static_cast<int>(sizeof(Item)));
  }

  // With more writers than places, one could get two laps ahead of a barrier.
  static Grid grid(Index blocks, int length, int readers, int most_writers) {
    return {blocks, (readers + std::min(most_writers, length)) * kWarp,
            kHeaderBytes + length * static_cast<int>(sizeof(Item))};
  }

  // All threads of the block make it.
  TEGULA_DEVICE Ring(int length, int readers) : length_(length), readers_(readers) {
    if (threadIdx.x < kLongest) {
      header().filled[threadIdx.x].initialise(1);
      header().emptied[threadIdx.x].initialise(readers);
    }
    __syncthreads();
  }

  TEGULA_DEVICE bool is_reader() const { return warp_index() < readers_; }
  TEGULA_DEVICE int writers() const { return static_cast<int>(blockDim.x / kWarp) - readers_; }
  // The first item that this warp writes.
  TEGULA_DEVICE int first_turn() const { return warp_index() - readers_; }

  // Each calls visit(item, its number).
  template <class Visit>
  TEGULA_DEVICE void read(Index count, Visit visit) const {
    walk(0, count, 1, [&](int place, int lap, Index number) {
      header().filled[place].await(lap);
      visit(static_cast<const Item&>(item(place)), number);
      arrive(header().emptied[place]);
    });
  }

  template <class Visit>
  TEGULA_DEVICE void write(Index count, Visit visit) const {
    walk(first_turn(), count, writers(), [&](int place, int lap, Index number) {
      if (number >= length_) header().emptied[place].await(lap ^ 1);
      visit(item(place), number);
      arrive(header().filled[place]);
    });
  }

 private:
  struct alignas(16) Header {
    std::array<Barrier, kLongest> filled, emptied;
  };
  static constexpr int kHeaderBytes = sizeof(Header);

  static TEGULA_DEVICE Header& header() { return *shared_memory<Header>(); }
  static TEGULA_DEVICE Item& item(int place) { return reinterpret_cast<Item*>(&header() + 1)[place]; }

  static TEGULA_DEVICE void arrive(Barrier& barrier) {
    __syncwarp();
    if (lane_index() == 0) barrier.arrive();
  }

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
  int readers_;
};

}  // namespace tegula::cuda
