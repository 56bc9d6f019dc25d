#pragma once

// Signals between cores. Most take effect only when a whole party of cores has sent one.

#include <map>
#include <vector>

#include "ascend/check/findings.h"
#include "ascend/machine/counter.h"

namespace tegula::ascend {

struct CoreId {
  std::uint32_t block = 0;
  int seat = 0;

  auto operator<=>(const CoreId&) const = default;
};

// The first three are the modes of ffts_cross_core_sync, and the last is set_intra_block.
enum class Route : std::uint8_t { own_kind, vector_pair, across, partner };

class Signals {
 public:
  Signals(Findings& findings, KernelKind kind, Index blocks) : findings_(findings), kind_(kind), blocks_(blocks) {}

  Counter& credits(CoreId core, int id, bool from_partner) { return credits_[{core, id, from_partner}]; }
  void send(CoreId sender, Route route, int id, Token token);

  // Warn of the signals that nobody has taken.
  void end_block(std::uint32_t block);
  void end_launch();

 private:
  using Meeting = std::map<CoreId, Tokens>;                        // the cores that have sent
  using MeetingKey = std::tuple<std::uint32_t, Route, int, bool>;  // block, route, id, and whether of cube cores

  void meet(CoreId sender, Route route, int id, Token token);
  void deliver(CoreId receiver, int id, bool from_partner, const Token& token);
  void warn_of(const Tokens& left, const char* reason);

  Findings& findings_;
  KernelKind kind_;
  Index blocks_;
  std::map<std::tuple<CoreId, int, bool>, Counter> credits_;
  std::map<MeetingKey, Meeting> meetings_;
};

}  // namespace tegula::ascend
