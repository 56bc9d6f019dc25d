#pragma once

// Remembers for every byte of one memory its last write and the reads since, and finds the accesses that race. Bytes
// with one past form a segment and share a history, so the cost follows the ranges touched, and not the instructions.

#include <span>
#include <unordered_map>
#include <vector>

#include "ascend/check/clock.h"
#include "ascend/check/sites.h"

namespace tegula::ascend {

struct Access {
  enum class Mode : std::uint8_t { read, write, atomic };

  Moment moment;
  SiteId site = 0;
  Mode mode = Mode::read;
  Pad padding = Pad::none;
  bool has_unit_flag = false;
  bool is_scratch = false;
};

// An earlier access that nothing orders before the present one.
struct Conflict {
  Access earlier;
  Range bytes;
};

class Shadow {
 public:
  // If blocks cannot be ordered, two of them stand for all that read a byte.
  explicit Shadow(bool blocks_can_meet = true) : blocks_can_meet_(blocks_can_meet) {}

  // An access is `begin`, then `touch` for each of its ranges, and then `end`.
  void begin(const Access& access, const Clock& clock);
  void touch(Range bytes);
  std::span<const Conflict> end();

 private:
  using HistoryId = std::uint32_t;
  static constexpr Index kPageBytes = 4096;

  struct History {
    std::vector<Access> accesses;
    Index segments = 0;
    // What the present access makes of it.
    std::uint64_t visit = 0;
    HistoryId successor = 0;
    Range conflicts;
  };
  struct Segment {
    std::uint32_t begin;
    HistoryId history;
  };
  using Page = std::vector<Segment>;

  void touch_page(Page& page, Index base, Range offsets);
  std::size_t split(Page& page, Index offset);
  HistoryId successor_of(HistoryId id, Range bytes);
  HistoryId extended(HistoryId id);
  HistoryId fresh_history();
  void release(HistoryId id);

  bool blocks_can_meet_;
  std::unordered_map<Index, Page> pages_;
  std::vector<History> histories_{1};  // The first is empty, and stays.
  std::vector<HistoryId> unused_;

  std::uint64_t visit_ = 0;
  Access access_;
  const Clock* clock_ = nullptr;
  HistoryId only_this_write_ = 0;
  std::vector<Conflict> conflicts_;
};

}  // namespace tegula::ascend
