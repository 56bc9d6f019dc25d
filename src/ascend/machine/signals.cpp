#include "ascend/machine/signals.h"

namespace tegula::ascend {
namespace {

constexpr std::uint32_t kAllBlocks = UINT32_MAX;

}  // namespace

void Signals::send(CoreId sender, Route route, int id, Token token) {
  const bool is_cube = sender.seat == kCubeSeat;
  if (route == Route::partner && is_cube) {
    deliver({sender.block, 1 + id / kCrossCoreIds}, id % kCrossCoreIds, true, token);
  } else if (route == Route::partner) {
    deliver({sender.block, kCubeSeat}, id + (sender.seat - 1) * kCrossCoreIds, true, token);
  } else if (route == Route::across && is_cube) {
    for (const int seat : {1, 2}) deliver({sender.block, seat}, id, false, token);
  } else {
    meet(sender, route, id, std::move(token));
  }
}

void Signals::meet(CoreId sender, Route route, int id, Token token) {
  const bool is_cube = sender.seat == kCubeSeat;
  const bool spans_blocks = route == Route::own_kind;
  const Index per_block = is_cube || (spans_blocks && kind_ == KernelKind::vector) ? 1 : 2;
  Meeting& senders = meetings_[{spans_blocks ? kAllBlocks : sender.block, route, id, is_cube}];
  senders[sender].push(token);
  if (std::ssize(senders) < per_block * (spans_blocks ? blocks_ : 1)) return;

  std::vector<CoreId> party;
  const auto all = spans_blocks ? std::make_shared<Clock::Blocks>(blocks_) : nullptr;
  for (auto& [core, tokens] : senders) {
    party.push_back(core);
    const Clock clock = tokens.pop().clock;
    if (!spans_blocks) {
      token.clock.join(clock);
      continue;
    }
    Clock::join((*all)[core.block], clock.own);
    if (clock.others != nullptr) Clock::join(*all, *clock.others);
    token.clock.depth = std::max(token.clock.depth, clock.depth);
  }
  std::erase_if(senders, [](const auto& entry) { return entry.second.is_empty(); });

  if (route == Route::across) return deliver({sender.block, kCubeSeat}, id, false, token);
  for (const CoreId core : party) {
    if (spans_blocks) token.clock = {(*all)[core.block], all, token.clock.depth};
    deliver(core, id, false, token);
  }
}

void Signals::deliver(CoreId receiver, int id, bool from_partner, const Token& token) {
  Counter& counter = credits(receiver, id, from_partner);
  if (!counter.has_room_for(token.clock, receiver.block)) {
    findings_.error(Kind::flag, token.site, [&] {
      return text("Nothing keeps more than ", kMostUnconsumedSignals, " signals from piling up on cross-core flag ", id,
                  ", which freezes a chip. Let the receiver signal back, and wait for that.");
    });
  }
  counter.give(token);
}

void Signals::warn_of(const Tokens& left, const char* reason) {
  if (left.is_empty()) return;
  findings_.add(Kind::flag, Severity::warning, left.oldest().site, 0,
                [&] { return text("This cross-core signal ", reason, ", so the next kernel may find it."); });
}

void Signals::end_block(std::uint32_t block) {
  std::erase_if(credits_, [&](const auto& entry) {
    if (std::get<CoreId>(entry.first).block != block && block != kAllBlocks) return false;
    warn_of(entry.second.tokens, "is never waited for");
    return true;
  });
  std::erase_if(meetings_, [&](const auto& entry) {
    if (std::get<0>(entry.first) != block) return false;
    for (const auto& [core, tokens] : entry.second) warn_of(tokens, "is never joined by all the other cores");
    return true;
  });
}

void Signals::end_launch() { end_block(kAllBlocks); }

}  // namespace tegula::ascend
