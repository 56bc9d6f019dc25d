#include "ascend/check/shadow.h"

#include <tuple>

namespace tegula::ascend {
namespace {

bool can_race(const Access& one, const Access& other) {
  if (one.mode == other.mode && one.mode != Access::Mode::write) return false;
  if (one.padding != Pad::none && one.padding == other.padding) return false;
  return !(one.has_unit_flag && other.has_unit_flag && one.moment.lane != other.moment.lane);
}

}  // namespace

void Shadow::begin(const Access& access, const Clock& clock) {
  ++visit_;
  access_ = access;
  clock_ = &clock;
  only_this_write_ = 0;
  conflicts_.clear();
}

void Shadow::touch(Range bytes) {
  for (Index base = bytes.begin / kPageBytes * kPageBytes; base < bytes.end; base += kPageBytes) {
    Page& page = pages_[base];
    if (page.empty()) page.push_back({0, 0});
    touch_page(page, base, {std::max(bytes.begin - base, Index{0}), std::min(bytes.end - base, kPageBytes)});
  }
}

std::span<const Conflict> Shadow::end() {
  // One for each instruction in the source.
  const auto key = [](const Conflict& each) {
    return std::tuple(each.earlier.site, each.earlier.mode, each.earlier.moment.block, each.earlier.moment.lane);
  };
  std::sort(conflicts_.begin(), conflicts_.end(), [&](const auto& a, const auto& b) { return key(a) < key(b); });
  std::size_t count = 0;
  for (const Conflict& next : conflicts_) {
    if (count == 0 || key(conflicts_[count - 1]) != key(next)) conflicts_[count++] = next;
    Range& bytes = conflicts_[count - 1].bytes;
    bytes = {std::min(bytes.begin, next.bytes.begin), std::max(bytes.end, next.bytes.end)};
  }
  return {conflicts_.data(), count};
}

// Makes a segment start at the offset, and returns its place.
std::size_t Shadow::split(Page& page, Index offset) {
  if (offset == kPageBytes) return page.size();
  const auto after =
      std::partition_point(page.begin(), page.end(), [&](Segment each) { return Index{each.begin} <= offset; });
  const std::size_t place = after - page.begin();
  const Segment around = page[place - 1];
  if (Index{around.begin} == offset) return place - 1;
  ++histories_[around.history].segments;
  page.insert(after, {static_cast<std::uint32_t>(offset), around.history});
  return place;
}

void Shadow::touch_page(Page& page, Index base, Range offsets) {
  const std::size_t first = split(page, offsets.begin);
  const std::size_t last = split(page, offsets.end);
  std::size_t kept = first;
  for (std::size_t place = first; place < last; ++place) {
    const Segment old = page[place];
    const Index end = place + 1 < last ? page[place + 1].begin : offsets.end;
    const HistoryId successor = successor_of(old.history, {base + old.begin, base + end});
    if (kept == 0 || page[kept - 1].history != successor) {
      page[kept++] = {old.begin, successor};
      ++histories_[successor].segments;
    }
    release(old.history);
  }
  page.erase(page.begin() + kept, page.begin() + last);
}

Shadow::HistoryId Shadow::successor_of(HistoryId id, Range bytes) {
  if (histories_[id].visit != visit_) {
    const Index first = std::ssize(conflicts_);
    for (const Access& earlier : histories_[id].accesses) {
      if (can_race(earlier, access_) && !clock_->has_seen(earlier.moment, access_.moment.block)) {
        conflicts_.push_back({earlier, bytes});
      }
    }
    const HistoryId successor = extended(id);
    History& history = histories_[id];
    history.visit = visit_;
    history.successor = successor;
    history.conflicts = {first, std::ssize(conflicts_)};
  }
  const History& history = histories_[id];
  for (Index place = history.conflicts.begin; place < history.conflicts.end; ++place) {
    Range& range = conflicts_[place].bytes;
    range = {std::min(range.begin, bytes.begin), std::max(range.end, bytes.end)};
  }
  return history.successor;
}

// The history with the present access, and without those that it stands for.
Shadow::HistoryId Shadow::extended(HistoryId id) {
  if (access_.mode == Access::Mode::write) {
    if (only_this_write_ == 0) {
      only_this_write_ = fresh_history();
      histories_[only_this_write_].accesses.push_back(access_);
    }
    return only_this_write_;
  }

  const Moment now = access_.moment;
  if (!blocks_can_meet_) {
    const Access* other = nullptr;
    for (const Access& earlier : histories_[id].accesses) {
      if (earlier.mode != access_.mode || earlier.moment.block == now.block) continue;
      if (other != nullptr && other->moment.block != earlier.moment.block) return id;
      other = &earlier;
    }
  }
  const HistoryId successor = fresh_history();
  std::vector<Access>& accesses = histories_[successor].accesses;
  for (const Access& earlier : histories_[id].accesses) {
    const bool is_same_lane = earlier.moment.block == now.block && earlier.moment.lane == now.lane;
    const bool is_implied = is_same_lane || clock_->has_seen(earlier.moment, now.block);
    if (earlier.mode != access_.mode || !is_implied) accesses.push_back(earlier);
  }
  accesses.push_back(access_);
  return successor;
}

// An access may touch a byte twice, and then leaves what it has made as it is.
Shadow::HistoryId Shadow::fresh_history() {
  if (unused_.empty()) {
    unused_.push_back(histories_.size());
    histories_.emplace_back();
  }
  const HistoryId id = unused_.back();
  unused_.pop_back();
  History& history = histories_[id];
  history.accesses.clear();
  history.visit = visit_;
  history.successor = id;
  history.conflicts = {};
  return id;
}

void Shadow::release(HistoryId id) {
  if (id != 0 && --histories_[id].segments == 0) unused_.push_back(id);
}

}  // namespace tegula::ascend
