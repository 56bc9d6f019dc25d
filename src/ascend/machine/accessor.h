#pragma once

#include "ascend/machine/buffers.h"
#include "ascend/machine/machine.h"

namespace tegula::ascend {

// Touches memory on behalf of one step of one pipe: within bounds, and under the checker's eyes.
class Accessor {
 public:
  Accessor(Machine& machine, BlockBuffers& buffers, Moment moment, const Clock& clock, SiteId site)
      : machine_(machine), buffers_(buffers), access_{moment, site}, clock_(clock) {}

  // Does as much of the step as lies within bounds.
  void perform(const Step& step);

  // For an access that the caller makes itself. Returns where the bytes are, or null if they are out of bounds, which
  // is then a finding of this severity.
  std::byte* reach(Space space, Range addresses, bool writes, Severity severity);

 private:
  // The memory that a view is meant for.
  struct Target {
    Range limits{};     // among the view's addresses
    Index to_home = 0;  // from those to pointers
    Index to_key = 0;   // and to the shadow's addresses
    Shadow* shadow = nullptr;
    Buffers* buffers = nullptr;
    std::string_view name{};
  };
  // A step's destination and then its sources, with the bounds of each.
  struct Targets {
    std::array<Target, 4> memories;
    std::array<Range, 4> bounds;
  };

  Target target_of(const View& view, bool writes);
  void report_outside(const View& view, const Target& target, bool writes, Severity severity);
  void perform_bounded(const Step& step);
  void perform_within(const Step& step, Targets targets);
  void perform_whole(const Step& step, const Targets& targets);
  void narrow_table(Step& gather);
  void record(const View& view, const Target& target, Access::Mode mode, bool is_small_product);
  void report_undefined(Mark mark, Space from, const std::string& destination);
  const char* name() const { return machine_.sites.name_of(access_.site); }

  Machine& machine_;
  BlockBuffers& buffers_;
  Access access_;
  const Clock& clock_;
};

}  // namespace tegula::ascend
