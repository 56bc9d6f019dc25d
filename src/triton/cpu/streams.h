#pragma once

// A program first waits for its loads and then computes, which leaves memory idle half of the time. So its loops
// prefetch the tiles that its loads and stores will probably want next. This shares that work among the loops.

#include "triton/addresses.h"
#include "triton/fusion.h"

namespace tegula::triton::cpu {

class Streams {
 public:
  Streams(const Op& kernel, const Fusion& fusion, const Addresses& addresses);

  std::size_t count() const { return numbers_.size(); }
  // Of a load or store that is prefetched.
  std::optional<std::size_t> number(const Op& access) const;
  // The accesses that this op's loop prefetches for. They have the loop's shape.
  std::vector<const Op*> served_by(const Op& op) const;
  // Whether that loop has less arithmetic than streams.
  bool only_waits(const Op& op) const { return served_.contains(&op) && costs_.at(&op) < std::ssize(served_.at(&op)); }

 private:
  void share(const Block& block, const Fusion& fusion, const Addresses& addresses);

  std::map<const Op*, std::size_t> numbers_;
  std::map<const Op*, std::vector<const Op*>> served_;
  std::map<const Op*, Index> costs_;
};

}  // namespace tegula::triton::cpu
