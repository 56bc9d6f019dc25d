#pragma once

// Where in a kernel's source something happens. While it runs, that is only a few return addresses. They become files
// and lines when there is something to report.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/index.h"

namespace tegula::ascend {

using SiteId = std::uint32_t;  // 0 is nowhere

struct Place {
  std::string file;
  int line = 0;
  std::uintptr_t return_address = 0;
};

// What a frame pointer points to, on both x86-64 and aarch64.
struct Frame {
  const Frame* caller;
  std::uintptr_t return_address;

  // Within this range of stack addresses.
  const Frame* caller_within(Range stack) const {
    const auto address = reinterpret_cast<Index>(caller);
    // A fault's handler has a stack of its own.
    const bool is_outer = caller > this || reinterpret_cast<Index>(this) >= stack.end;
    return is_outer && address >= stack.begin && address <= stack.end - Index{sizeof(Frame)} ? caller : nullptr;
  }
};

// It gives the function a frame pointer, whatever the compiler's options.
#define TEGULA_THIS_FRAME static_cast<const ::tegula::ascend::Frame*>(__builtin_frame_address(0))

class Sites {
 public:
  // `name` is an instruction's, and must outlive this.
  SiteId capture(const char* name, const Frame* frame, Range stack);
  const char* name_of(SiteId site) const { return sites_[site].name; }

  // Looks up many at once, which is much faster than one by one.
  void locate(std::span<const SiteId> sites) const;
  // The place in the user's code, and then its callers. Never empty.
  std::vector<Place> places_of(SiteId site) const;

 private:
  struct Site {
    const char* name = "";
    std::array<std::uintptr_t, 10> returns{};
    SiteId follower = 0;  // the one that came next last time, as it mostly does again in a loop

    bool operator==(const Site& other) const { return name == other.name && returns == other.returns; }
  };
  struct Hash {
    std::size_t operator()(const Site& site) const;
  };

  std::vector<Site> sites_{1};
  std::unordered_map<Site, SiteId, Hash> ids_;
  SiteId last_ = 0;
};

}  // namespace tegula::ascend
