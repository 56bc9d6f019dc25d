#include "ascend/machine/global_memory.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <optional>

namespace tegula::ascend {
namespace {

// Any 32-bit index of floats stays within it.
constexpr Index kWidestGap = Index{16} << 30;

std::optional<Region> library_segment_at(Index address) {
  struct Search {
    Index address;
    std::optional<Region> found;
  } search{address, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
        auto& [wanted, found] = *static_cast<Search*>(data);
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          const Index begin = library->dlpi_addr + segment.p_vaddr;
          const Range range{begin, begin + static_cast<Index>(segment.p_memsz)};
          if (segment.p_type != PT_LOAD || !contains(range, {wanted, wanted + 1})) continue;
          found = (segment.p_flags & PF_W) != 0 ? Region{range, "the program's variables", Region::Use::variables}
                                                : Region{range, "the program's constants", Region::Use::constants};
        }
        return static_cast<int>(found.has_value());
      },
      &search);
  return search.found;
}

}  // namespace

GlobalMemory::GlobalMemory(std::vector<Buffer> buffers, std::span<Index* const> pointers) {
  std::stable_sort(buffers.begin(), buffers.end(),
                   [](const Buffer& a, const Buffer& b) { return a.addresses.begin < b.addresses.begin; });
  for (Buffer& buffer : buffers) {
    if (regions_.empty() || buffer.addresses.begin >= regions_.back().real.end) {
      regions_.push_back({buffer.addresses, std::move(buffer.name)});
    } else {
      regions_.back().real.end = std::max(regions_.back().real.end, buffer.addresses.end);
    }
  }

  std::vector<Region*> wanted;
  for (const Index* pointer : pointers) {
    Region* region = region_of(*pointer);
    if (region != nullptr && std::find(wanted.begin(), wanted.end(), region) == wanted.end()) wanted.push_back(region);
  }
  place_windows(wanted);
  for (Index* pointer : pointers) {
    const Region* region = region_of(*pointer);
    if (region != nullptr && region->window != 0) *pointer += region->window - region->real.begin;
  }
}

// A tensor that the kernel has only read may be mapped read-only, so only what has changed goes back.
GlobalMemory::~GlobalMemory() {
  const Index piece = page_bytes();
  for (const Region& region : regions_) {
    for (Index offset = 0; region.has_moved && offset < region.real.size(); offset += piece) {
      const Index bytes = std::min(piece, region.real.size() - offset);
      std::byte* real = pointer_to(region.real.begin + offset);
      const std::byte* moved = pointer_to(region.window + offset);
      if (std::memcmp(real, moved, bytes) != 0) std::memcpy(real, moved, bytes);
    }
  }
}

// The last one that starts at or before the pointer, which may point just past its end.
Region* GlobalMemory::region_of(Index pointer) {
  const auto found = std::find_if(regions_.rbegin(), regions_.rend(),
                                  [&](const Region& region) { return contains(region.real, {pointer, pointer}); });
  return pointer == 0 || found == regions_.rend() ? nullptr : &*found;
}

void GlobalMemory::place_windows(std::span<Region* const> regions) {
  const auto room_for = [](const Region* region) { return round_up(region->real.size() + kCacheLine, page_bytes()); };
  Index gap = 2 * kWidestGap;
  while (windows_.range().size() == 0) {
    gap /= 2;
    if (regions.empty() || gap < page_bytes()) return;
    Index bytes = 0;
    for (const Region* region : regions) bytes += room_for(region) + 2 * gap;
    windows_ = Mapping(bytes);
  }
  Index begin = windows_.range().begin;
  for (Region* region : regions) {
    // It keeps its alignment, and ends as near to a closed page as that allows.
    const Index skew = region->real.begin % kCacheLine;
    const Index end = begin + gap + room_for(region);
    region->window = end - round_up(skew + region->real.size(), kCacheLine) + skew;
    region->territory = {begin, end + gap};
    begin = region->territory.end;
  }
}

GlobalMemory::Found GlobalMemory::find(Index address) {
  const Range first{address, address + 1};
  for (Region& region : regions_) {
    if (contains(region.territory, first)) return {&region, region.window};
    if (contains(region.real, first)) return {&region, region.real.begin};
  }
  const std::optional<Region> segment = library_segment_at(address);
  if (!segment) return {};
  return {&regions_.emplace_back(*segment), segment->real.begin};
}

bool GlobalMemory::move_in(Region& region) {
  if (region.window == 0 || region.has_moved) return false;
  if (!windows_.open({region.window, region.window + region.real.size()})) return false;
  std::memcpy(pointer_to(region.window), pointer_to(region.real.begin), region.real.size());
  return region.has_moved = true;
}

bool GlobalMemory::move_in(Index address) {
  return std::any_of(regions_.begin(), regions_.end(), [&](Region& region) {
    return contains({region.window, region.window + region.real.size()}, {address, address + 1}) && move_in(region);
  });
}

void GlobalMemory::move_all_in() {
  for (Region& region : regions_) move_in(region);
}

}  // namespace tegula::ascend
