#include "ascend/check/sites.h"

#include "ascend/check/line_table.h"

namespace tegula::ascend {
namespace {

bool is_library_code(const std::string& file) {
  for (const char* folder : {"include/tegula/ascend/", "/include/c++/", "/usr/include/"}) {
    if (file.find(folder) != std::string::npos) return true;
  }
  return false;
}

}  // namespace

std::size_t Sites::Hash::operator()(const Site& site) const {
  std::size_t hash = 0;
  for (const std::uintptr_t address : site.returns) hash = hash * 31 + address;
  return hash;
}

SiteId Sites::capture(const char* name, const Frame* frame, Range stack) {
  Site site{name};
  for (std::uintptr_t& address : site.returns) {
    // The outermost frame returns to the simulator.
    if (frame->caller_within(stack) == nullptr) break;
    address = frame->return_address;
    frame = frame->caller;
  }
  if (const SiteId guess = sites_[last_].follower; sites_[guess] == site) return last_ = guess;
  const auto [entry, is_new] = ids_.try_emplace(site, sites_.size());
  if (is_new) sites_.push_back(site);
  return last_ = sites_[last_].follower = entry->second;
}

void Sites::locate(std::span<const SiteId> sites) const {
  std::vector<std::uintptr_t> addresses;
  for (const SiteId site : sites)
    addresses.insert(addresses.end(), sites_[site].returns.begin(), sites_[site].returns.end());
  look_up_lines(addresses);
}

std::vector<Place> Sites::places_of(SiteId site) const {
  locate({&site, 1});
  std::vector<Place> places;
  for (const std::uintptr_t address : sites_[site].returns) {
    for (const Place& place : lines_of(address)) {
      if (place.file.ends_with("tegula/ascend/launch.h")) {
        // What it called is the launch itself.
        if (places.size() > 1) places.pop_back();
        return places.empty() ? std::vector<Place>{1} : places;
      }
      if (!is_library_code(place.file)) places.push_back(place);
    }
  }
  return places.empty() ? std::vector<Place>{1} : places;
}

}  // namespace tegula::ascend
