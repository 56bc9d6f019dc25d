#pragma once

#include <utility>
#include <vector>

#include "ascend/check/sites.h"
#include "ascend/compute/view.h"
#include "tile/prefetcher.h"

namespace tegula::ascend {

// A transfer in a loop mostly moves on by the same distance each time. Its next part of global memory is asked for a
// few lines at a time, so that the memory works while the simulator is busy with the instructions in between.
class Lookahead {
 public:
  // The view's address is a pointer.
  void note_transfer(SiteId site, const View& view) {
    if (site >= last_addresses_.size()) last_addresses_.resize(site + 1);
    const Index previous = std::exchange(last_addresses_[site], view.address);
    if (previous == 0 || previous == view.address || view.cols.block != 0) return;
    if (queue_.is_empty() || ++added_ == kMostAhead) queue_.clear(), added_ = 0;
    const Index row_bytes = view.cols.size * size_of(view.type);
    queue_.add({pointer_to(2 * view.address - previous), DType::i8, view.rows.size, row_bytes, view.rows.stride});
  }

  void advance() { queue_.fetch(kLinesAtATime); }

 private:
  static constexpr int kMostAhead = 8;
  static constexpr Index kLinesAtATime = 48;

  std::vector<Index> last_addresses_;  // by site
  Prefetcher queue_;
  int added_ = 0;
};

}  // namespace tegula::ascend
