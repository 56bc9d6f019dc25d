#pragma once

// Runs the threads of a block as fibres of one CPU thread. Each goes as far as it can before the next has a turn, and
// the order of the turns is reversed from block to block, so that a missing barrier shows in the results.

#include <array>
#include <cstddef>

#include "core/function_ref.h"
#include "cuda/queue.h"
#include "cuda/words.cuh"

namespace tegula::emulator {

struct Place {
  unsigned x = 0;
};

struct Places {
  Place thread, block, threads, blocks;
};

// Those of the running thread.
const Places& places();
// It starts as NaN.
std::byte* shared_memory();

// Throws if a block deadlocks, or writes past its shared memory.
void run(const cuda::Grid& grid, FunctionRef<void()> kernel);

// Lets other threads run until the condition holds.
void await(FunctionRef<bool()> condition);
void sync_block();

// Waits for every lane of the warp. The last to come calls `resolve` with all the lanes' `operands`.
using Operands = std::array<void*, cuda::kWarp>;
void meet_warp(void* operands, void (*resolve)(const Operands&));

}  // namespace tegula::emulator
