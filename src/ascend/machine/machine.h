#pragma once

#include "ascend/check/marks.h"
#include "ascend/check/shadow.h"
#include "ascend/machine/global_memory.h"
#include "ascend/machine/lookahead.h"
#include "ascend/machine/signals.h"

namespace tegula::ascend {

// What the cores of one launch share.
struct Machine {
  Chip chip;
  KernelKind kind;
  Index blocks;
  bool checks;
  GlobalMemory& global;
  std::vector<Suppression> suppressions;

  Sites sites{};
  Findings findings{sites, suppressions, checks};
  Signals signals{findings, kind, blocks};
  Marks marks{};
  Shadow global_shadow{blocks <= blocks_at_once()};
  Lookahead lookahead{};
  std::optional<Trace> trace{};

  std::array<Index, kPipes> instructions{};
  std::array<Index, kBuffers> peak_bytes{};
  Index bytes_loaded = 0, bytes_stored = 0;
  bool is_stopped = false;

  Index blocks_at_once() const { return Index{chip.cube_cores} * (kind == KernelKind::vector ? 2 : 1); }

  std::string name_of(CoreId core) const {
    if (kind != KernelKind::mixed) return text("block ", core.block);
    return text("block ", core.block, core.seat == kCubeSeat ? "'s cube core" : text("'s vector core ", core.seat - 1));
  }

  // For what ends the launch.
  void fail(Kind finding, SiteId site, const std::string& message) {
    findings.add(finding, Severity::fatal, site, 0, [&] { return message; });
    is_stopped = true;
  }
};

}  // namespace tegula::ascend
