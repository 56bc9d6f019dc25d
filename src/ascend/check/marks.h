#pragma once

// Which bytes of the buffers hold defined values. Kernels compute on whole tiles with unwritten tails, so reading those
// is no mistake: the results are only marked in turn, and the mistake is to let a marked one out.

#include <span>
#include <vector>

#include "ascend/check/sites.h"
#include "ascend/compute/step.h"

namespace tegula::ascend {

// Each byte of a buffer has one. The other values number an Origin.
using Mark = std::uint8_t;
inline constexpr Mark kNeverWritten = 0;
inline constexpr Mark kDefined = 0xff;

struct Origin {
  SiteId site = 0;           // the instruction that read unwritten bytes, or that left scratch data
  bool is_scratch = false;   // which of the two
  std::uint8_t bits = 0xff;  // those that are undefined, since a comparison's mask may have some of each

  bool operator==(const Origin&) const = default;
};

class Marks {
 public:
  // `marks` is the step with its on-chip views moved onto their marks, and `values` the same on their bytes, which it
  // has not yet changed. Marks the results or, if they leave the chip, returns the mark of any that is undefined.
  Mark follow(const Step& marks, const Step& values, SiteId site);

  // The first mark that is not kDefined, if there is one.
  static Mark first_in(std::span<const Mark> marks);
  static Mark first_in(const View& marks);

  const Origin& origin_of(Mark mark) const { return origins_[mark]; }

 private:
  class Elements;

  Mark mark_for(const Origin& origin);
  Mark combine(const Step& step, const Step& values, std::span<const Elements> from, Index row, Index col);

  std::vector<Origin> origins_{2};  // The second stands for all that find no room.
};

}  // namespace tegula::ascend
