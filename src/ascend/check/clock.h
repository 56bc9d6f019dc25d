#pragma once

// Vector clocks. Each pipe of each core is a lane that numbers its steps, and a clock says for every lane up to which
// step its work is known to have ended.

#include <algorithm>
#include <memory>
#include <vector>

#include "ascend/chip.h"

namespace tegula::ascend {

// A scalar read has ended when the program goes on, and a scalar write has not. So S has a second lane, for reads.
inline constexpr int kScalarReads = kPipes;
inline constexpr int kLanesPerCore = kPipes + 1;

constexpr int lane_of(int seat, Pipe pipe) { return seat * kLanesPerCore + number_of(pipe); }
constexpr int scalar_read_lane(int seat) { return seat * kLanesPerCore + kScalarReads; }
constexpr int seat_of_lane(int lane) { return lane / kLanesPerCore; }
constexpr Pipe pipe_of_lane(int lane) {
  return lane % kLanesPerCore == kScalarReads ? Pipe::s : Pipe(lane % kLanesPerCore);
}

// One step of one lane.
struct Moment {
  std::uint32_t block = 0;
  std::uint32_t lane = 0;
  std::uint32_t step = 0;  // from 1
};

struct Clock {
  using Lanes = std::array<std::uint32_t, static_cast<std::size_t>(kSeats) * kLanesPerCore>;
  using Blocks = std::vector<Lanes>;

  Lanes own{};
  // Only a barrier of all cores tells of other blocks, so clocks share this part, and most lack it.
  std::shared_ptr<const Blocks> others;
  std::uint32_t depth = 0;  // the longest chain of events before, which orders a trace

  static void join(Lanes& into, const Lanes& lanes) {
    for (std::size_t lane = 0; lane < into.size(); ++lane) into[lane] = std::max(into[lane], lanes[lane]);
  }
  static void join(Blocks& into, const Blocks& blocks) {
    for (std::size_t block = 0; block < into.size(); ++block) join(into[block], blocks[block]);
  }

  void join(const Clock& clock) {
    join(own, clock.own);
    depth = std::max(depth, clock.depth);
    if (clock.others == nullptr || clock.others == others) return;
    Blocks both = *clock.others;
    if (others != nullptr) join(both, *others);
    others = both == *clock.others ? clock.others : both == *others ? others : std::make_shared<Blocks>(both);
  }

  // For a clock of `block`.
  bool has_seen(Moment moment, std::uint32_t block) const {
    if (moment.block == block) return own[moment.lane] >= moment.step;
    return others != nullptr && (*others)[moment.block][moment.lane] >= moment.step;
  }
};

}  // namespace tegula::ascend
