#pragma once

#include <bitset>
#include <vector>

#include "ascend/check/clock.h"
#include "ascend/compute/step.h"

namespace tegula::ascend {

// Each KiB of L0C has a flag, which a final product raises and a final store clears. They order M and FIX for steps
// that have a phase.
class UnitFlags {
 public:
  bool let_pass(const Step& step) const { return (units_of(step) & (is_product(step) ? full_ : ~full_)).none(); }

  // Adds what the other pipe knew when it last handed over the step's units.
  void inform(Clock& clock, const Step& step) const {
    const Units units = units_of(step);
    for (const Handover& each : handovers_) {
      if ((each.units & units).any()) clock.join(each.clock);
    }
  }

  void hand_over(const Step& step, const Clock& clock) {
    const Units units = units_of(step);
    full_ ^= units;
    for (Handover& each : handovers_) each.units &= ~units;
    std::erase_if(handovers_, [](const Handover& each) { return each.units.none(); });
    handovers_.push_back({units, clock});
  }

 private:
  using Units = std::bitset<kLargestBuffer / kKiB>;
  struct Handover {
    Units units;
    Clock clock;
  };

  static bool is_product(const Step& step) { return step.kind == Step::Kind::multiply; }

  static Units units_of(const Step& step) {
    Units units;
    for_each_run(is_product(step) ? step.to : step.from[0], [&](Range run) {
      const Index end = std::min(run.end, kLargestBuffer);
      for (Index unit = std::max<Index>(run.begin, 0) / kKiB; unit * kKiB < end; ++unit) units.set(unit);
    });
    return units;
  }

  Units full_;
  std::vector<Handover> handovers_;
};

}  // namespace tegula::ascend
