#pragma once

#include <algorithm>
#include <vector>

#include "core/index.h"

namespace tegula::triton::cpu {

// Places a program's tiles in its thread's memory. Times are Fusion's numbers, and must not go back.
class Arena {
 public:
  // The lowest gap that fits, so that a program keeps to the same few cache lines.
  Index take(Index bytes, int now, int last_use) {
    std::erase_if(taken_, [now](const Taken& each) { return each.last_use < now; });
    // The extra line keeps tiles, whose sizes are powers of two, from all starting in one set of the cache.
    bytes = round_up(bytes, kCacheLine) + kCacheLine;
    Index offset = 0;
    auto next = taken_.begin();
    for (; next != taken_.end() && next->bytes.begin < offset + bytes; ++next) offset = next->bytes.end;
    taken_.insert(next, {{offset, offset + bytes}, std::max(now, last_use)});
    size_ = std::max(size_, offset + bytes);
    return offset;
  }

  Index size() const { return size_; }

 private:
  struct Taken {
    Range bytes;
    int last_use;
  };

  std::vector<Taken> taken_;  // by offset
  Index size_ = 0;
};

}  // namespace tegula::triton::cpu
