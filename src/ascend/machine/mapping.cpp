#include "ascend/machine/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

namespace tegula::ascend {
namespace {

void unmap(Range addresses) {
  if (addresses.size() > 0) munmap(pointer_to(addresses.begin), addresses.size());
}

}  // namespace

Index page_bytes() { return getpagesize(); }

Mapping::Mapping(Index bytes, Index alignment) {
  bytes = round_up(bytes, page_bytes());
  const void* memory = mmap(nullptr, bytes + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return;
  const Index first = address_of(memory);
  const Index begin = alignment == 0 ? first : round_up(first, alignment);
  range_ = {begin, begin + bytes};
  unmap({first, begin});
  unmap({range_.end, first + bytes + alignment});
}

Mapping::Mapping(Mapping&& other) noexcept : range_(std::exchange(other.range_, {})) {}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(range_, other.range_);
  return *this;
}

Mapping::~Mapping() { unmap(range_); }

bool Mapping::open(Range addresses) const {
  const Index begin = addresses.begin / page_bytes() * page_bytes();
  return range_.size() > 0 && mprotect(pointer_to(begin), addresses.end - begin, PROT_READ | PROT_WRITE) == 0;
}

}  // namespace tegula::ascend
