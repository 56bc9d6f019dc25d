#pragma once

#include <new>
#include <vector>

#include "ascend/machine/mapping.h"

namespace tegula::ascend {

// Open memory that is kept for the next core, because new pages cost more than most blocks do. Launches take turns, so
// it needs no lock. The first `Closed` bytes stay closed.
template <Index Bytes, Index Alignment = 0, Index Closed = 0>
class Pooled {
 public:
  Pooled() {
    if (!unused().empty()) {
      mapping_ = std::move(unused().back());
      unused().pop_back();
      return;
    }
    mapping_ = Mapping(Bytes, Alignment);
    if (!mapping_.open({range().begin + Closed, range().end})) throw std::bad_alloc();
  }
  ~Pooled() { unused().push_back(std::move(mapping_)); }
  Pooled(const Pooled&) = delete;
  Pooled& operator=(const Pooled&) = delete;

  Range range() const { return mapping_.range(); }

 private:
  static std::vector<Mapping>& unused() {
    static std::vector<Mapping> mappings;
    return mappings;
  }

  Mapping mapping_;
};

}  // namespace tegula::ascend
