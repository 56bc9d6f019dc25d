#pragma once

#include <cstring>
#include <optional>

#include "ascend/check/marks.h"
#include "ascend/check/shadow.h"
#include "ascend/machine/pool.h"

namespace tegula::ascend {

// A core's on-chip memory, and what the checker knows of it. All of it starts as zeros that were never written.
class Buffers {
 public:
  // From a buffer's byte to its mark.
  static constexpr Index kToMarks = kBuffers * kLargestBuffer;

  Buffers() = default;
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;
  ~Buffers() {
    for (int number = 0; number < kBuffers; ++number) {
      for (const Index offset : {Index{0}, kToMarks}) {
        std::memset(pointer_to(start_of(Space(number)) + offset), 0, used_[number]);
      }
    }
  }

  // UB starts at a multiple of 4 GiB, so a pointer into it that a kernel cuts to 32 bits becomes an offset.
  Index start_of(Space space) const { return memory_.range().begin + number_of(space) * kLargestBuffer; }
  Range addresses() const { return memory_.range(); }
  Shadow& shadow_of(Space space) { return shadows_[number_of(space)]; }
  void use(Space space, Index end) { used_[number_of(space)] = std::max(used_[number_of(space)], end); }

 private:
  Pooled<2 * kToMarks, Index{1} << 32> memory_;
  std::array<Index, kBuffers> used_{};
  std::array<Shadow, kBuffers> shadows_;
};

// By seat. Only a mixed kernel's block has them all.
using BlockBuffers = std::array<std::optional<Buffers>, kSeats>;

}  // namespace tegula::ascend
