#pragma once

#include "ascend/addresses.h"

namespace tegula::ascend {

Index page_bytes();

// Addresses that nothing else uses. They fault until they are opened, and then hold zeros.
class Mapping {
 public:
  Mapping() = default;
  // Empty if the process has no room for it.
  explicit Mapping(Index bytes, Index alignment = 0);
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  Range range() const { return range_; }
  bool open(Range addresses) const;

 private:
  Range range_;
};

}  // namespace tegula::ascend
