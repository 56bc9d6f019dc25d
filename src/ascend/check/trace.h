#pragma once

#include <string>
#include <vector>

#include "ascend/check/clock.h"
#include "ascend/check/sites.h"

namespace tegula::ascend {

// A launch's events and the edges between them, in the JSON of Chrome's traces. A core is a process, a pipe a thread,
// and an event's time is only its depth in the order.
class Trace {
 public:
  using EventId = std::uint32_t;

  EventId add(std::uint32_t block, int lane, std::uint32_t depth, SiteId site) {
    events_.push_back({block, lane, depth, site});
    return events_.size() - 1;
  }
  void link(EventId from, EventId to) { edges_.emplace_back(from, to); }

  std::string json(const Sites& sites) const;

 private:
  struct Event {
    std::uint32_t block;
    int lane;
    std::uint32_t depth;
    SiteId site;
  };

  std::vector<Event> events_;
  std::vector<std::pair<EventId, EventId>> edges_;
};

}  // namespace tegula::ascend
