#include "core/scratch.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

namespace tegula {
namespace {

#ifdef __SANITIZE_ADDRESS__
// Every request then has an allocation of its own, whose bounds the sanitizer knows.
constexpr Index kMostBytesKept = 0;
#else
constexpr Index kMostBytesKept = Index{16} << 20;
#endif

std::atomic<Index> peak{0};
std::atomic<bool> poisoning{false};

struct Release {
  void operator()(std::byte* memory) const { ::operator delete(memory, std::align_val_t{kCacheLine}); }
};
using Block = std::unique_ptr<std::byte, Release>;

Block allocate(Index bytes) {
  return Block(static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kCacheLine})));
}

}  // namespace

// Requests that do not fit the block are allocated singly, and the block grows the next time that it is empty.
struct Scratch::Stack {
  Block block;
  Index capacity = 0;
  Index used = 0;
  Index wanted = 0;
  std::vector<Block> overflow;

  static Stack& of_this_thread() {
    thread_local Stack stack;
    return stack;
  }
};

Scratch::Scratch() : stack_(Stack::of_this_thread()), base_(stack_.used), overflow_base_(stack_.overflow.size()) {
  if (base_ == 0 && stack_.wanted > stack_.capacity) {
    stack_.block = allocate(stack_.wanted);
    stack_.capacity = stack_.wanted;
  }
}

Scratch::~Scratch() {
  stack_.used = base_;
  stack_.overflow.resize(overflow_base_);
}

void* Scratch::take_bytes(Index bytes) {
  const Index start = stack_.used;
  const Index end = start + round_up(std::max<Index>(bytes, 1), kCacheLine);
  void* memory =
      end <= stack_.capacity ? stack_.block.get() + start : stack_.overflow.emplace_back(allocate(bytes)).get();
  stack_.used = end;
  if (end <= kMostBytesKept) stack_.wanted = std::max(stack_.wanted, end);
  for (Index seen = peak.load(); seen < end && !peak.compare_exchange_weak(seen, end);) {
  }
  poison_if_asked(memory, bytes);
  return memory;
}

Index Scratch::peak_bytes() { return peak; }

void Scratch::reset_peak() { peak = 0; }

bool set_poisoning(bool on) { return poisoning.exchange(on); }

bool is_poisoning() { return poisoning.load(std::memory_order_relaxed); }

void poison_if_asked(void* memory, Index bytes) {
  // All ones is a NaN in each float type.
  if (is_poisoning() && bytes > 0) std::memset(memory, 0xff, bytes);
}

}  // namespace tegula
