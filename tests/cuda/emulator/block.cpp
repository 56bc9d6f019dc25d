#include "block.h"

#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <deque>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp, modernize-avoid-c-arrays)
namespace tegula::emulator {
namespace {

constexpr std::size_t kStackBytes = std::size_t{256} * 1024;
constexpr int kGuardWords = 1024;
constexpr cuda::Words<4> kPoison{{~0u, ~0u, ~0u, ~0u}};

struct Fibre {
  std::unique_ptr<std::byte[]> stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  std::jmp_buf resume_at{};
  const FunctionRef<bool()>* awaited = nullptr;
  bool is_done = true;
};

struct Meeting {
  int present = 0;
  int ended = 0;
};

struct Warp {
  Meeting meeting;
  Operands operands{};
  void (*resolve)(const Operands&) = nullptr;
};

struct Block {
  Places places;
  const FunctionRef<void()>* kernel = nullptr;
  std::vector<cuda::Words<4>> shared;
  std::vector<Warp> warps;
  Meeting meeting;
  const char* fault = nullptr;
};

std::deque<Fibre> fibres;
std::jmp_buf scheduler;
Block block;

// swapcontext would make two system calls for each turn.
__attribute__((noinline)) void switch_to(std::jmp_buf& target, std::jmp_buf& from) {
  if (_setjmp(from) == 0) _longjmp(target, 1);
}

void serve_blocks() {
  Fibre& self = fibres.back();
  for (;;) {
    switch_to(scheduler, self.resume_at);
    (*block.kernel)();
    self.is_done = true;
  }
}

__attribute__((noinline)) void add_fibre() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibres.emplace_back().stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, serve_blocks, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

// Returns whether any of its lanes could move.
bool run_warp(unsigned warp, bool backwards) {
  bool has_moved = false;
  for (bool moves = true; moves; has_moved = has_moved || moves) {
    moves = false;
    for (unsigned lane = 0; lane < cuda::kWarp; ++lane) {
      block.places.thread.x = warp * cuda::kWarp + (backwards ? cuda::kWarp - 1 - lane : lane);
      Fibre& fibre = fibres[block.places.thread.x];
      if (fibre.is_done || (fibre.awaited != nullptr && !(*fibre.awaited)())) continue;
      fibre.awaited = nullptr;
      switch_to(fibre.resume_at, scheduler);
      moves = true;
    }
  }
  return has_moved;
}

void run_block(const cuda::Grid& grid, bool backwards) {
  const unsigned warps = grid.threads / cuda::kWarp;
  block.shared.assign(ceil_div(grid.shared_bytes, sizeof kPoison) + kGuardWords, kPoison);
  block.warps.assign(warps, {});
  block.meeting = {};
  for (int thread = 0; thread < grid.threads; ++thread) fibres[thread].is_done = false;

  for (bool moves = true; moves;) {
    moves = false;
    for (unsigned warp = 0; warp < warps; ++warp) moves |= run_warp(backwards ? warps - 1 - warp : warp, backwards);
  }

  if (!std::all_of(block.shared.end() - kGuardWords, block.shared.end(), [](auto& w) { return w == kPoison; })) {
    block.fault = "a write past the block's shared memory";
  }
  if (!std::ranges::all_of(fibres, &Fibre::is_done)) {
    fibres.clear();
    if (block.fault == nullptr) block.fault = "a deadlock";
  }
}

// Returns true to the last to come, at once. The others wait until it has had its turn.
bool attend(Meeting& meeting, int count) {
  const int ended = meeting.ended;
  if (++meeting.present == count) {
    meeting = {0, ended + 1};
    return true;
  }
  await([&] { return meeting.ended != ended; });
  return false;
}

}  // namespace

const Places& places() { return block.places; }

std::byte* shared_memory() { return reinterpret_cast<std::byte*>(block.shared.data()); }

void run(const cuda::Grid& grid, FunctionRef<void()> kernel) {
  static bool backwards = false;
  while (std::cmp_less(fibres.size(), grid.threads)) add_fibre();
  block.kernel = &kernel;
  block.fault = nullptr;
  for (Index index = 0; index < grid.blocks && block.fault == nullptr; ++index) {
    block.places = {{},
                    {static_cast<unsigned>(index)},
                    {static_cast<unsigned>(grid.threads)},
                    {static_cast<unsigned>(grid.blocks)}};
    run_block(grid, backwards = !backwards);
  }
  block.kernel = nullptr;
  if (block.fault != nullptr) throw std::runtime_error(std::string("the emulator found ") + block.fault);
}

void await(FunctionRef<bool()> condition) {
  if (condition()) return;
  Fibre& self = fibres[block.places.thread.x];
  self.awaited = &condition;
  switch_to(scheduler, self.resume_at);
}

void sync_block() { attend(block.meeting, static_cast<int>(block.places.threads.x)); }

void meet_warp(void* operands, void (*resolve)(const Operands&)) {
  Warp& warp = block.warps[block.places.thread.x / cuda::kWarp];
  if (warp.meeting.present > 0 && warp.resolve != resolve) {
    block.fault = "the lanes of a warp at different instructions";
    await([] { return false; });
  }
  warp.resolve = resolve;
  warp.operands[block.places.thread.x % cuda::kWarp] = operands;
  if (attend(warp.meeting, cuda::kWarp)) resolve(warp.operands);
}

}  // namespace tegula::emulator
// NOLINTEND(modernize-avoid-setjmp-longjmp, modernize-avoid-c-arrays)
