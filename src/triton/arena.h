#pragma once

#include <algorithm>
#include <vector>

#include "core/index.h"

namespace tegula::triton {

// Places a program's tiles in one stretch of memory. Times are Fusion's numbers, and must not go back.
class Arena {
 public:
  Arena(Index alignment, Index gap) : alignment_(alignment), gap_(gap) {}

  // The lowest gap that fits, so that a program keeps to the same few cache lines.
  Index take(Index bytes, int now, int last_use) {
    std::erase_if(taken_, [now](const Taken& each) { return each.last_use < now; });
    bytes = round_up(bytes, alignment_) + gap_;
    Index offset = 0;
    auto next = taken_.begin();
    for (; next != taken_.end() && next->bytes.begin < offset + bytes; ++next) offset = next->bytes.end;
    taken_.insert(next, {{offset, offset + bytes}, std::max(now, last_use)});
    size_ = std::max(size_, offset + bytes);
    return offset;
  }

  void release(Index offset) {
    std::erase_if(taken_, [offset](const Taken& each) { return each.bytes.begin == offset; });
  }

  Index size() const { return size_; }

 private:
  struct Taken {
    Range bytes;
    int last_use;
  };

  Index alignment_, gap_;
  std::vector<Taken> taken_;  // by offset
  Index size_ = 0;
};

}  // namespace tegula::triton
