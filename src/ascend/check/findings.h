#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string_view>

#include "ascend/check/sites.h"
#include "ascend/text.h"

namespace tegula::ascend {

enum class Kind : std::uint8_t {
  race,
  deadlock,
  flag,
  overflow,
  alignment,
  uninitialized,
  out_of_bounds,
  trap,
  barrier
};
// A fatal finding has stopped its launch, so nothing suppresses it.
enum class Severity : std::uint8_t { fatal, error, warning };

const char* name_of(Kind kind);
std::optional<Kind> kind_named(std::string_view name);

struct Suppression {
  Kind kind;
  std::string file;  // the end of a path
  int line;          // or 0
};

struct Finding {
  Kind kind;
  Severity severity;
  Place place, other_place;
  std::string message;
  std::int64_t count;
};

// Gathers a launch's findings. Each is described once, however often it happens.
class Findings {
 public:
  // Without `checks`, only what changes a result is kept.
  Findings(const Sites& sites, std::vector<Suppression> suppressions, bool checks)
      : sites_(sites), suppressions_(std::move(suppressions)), checks_(checks) {}

  // Stands for the site's file and line in a message.
  static std::string at(SiteId site) { return text('\1', site, '\1'); }

  template <class Describe>
  void add(Kind kind, Severity severity, SiteId site, SiteId other, const Describe& describe) {
    if (!checks_ && severity != Severity::fatal && kind != Kind::overflow && kind != Kind::out_of_bounds) return;
    const auto [place, is_new] = places_.try_emplace({kind, site, other}, entries_.size());
    if (is_new) push({kind, severity, site, other, describe()});
    ++entries_[place->second].count;
  }

  template <class Describe>
  void error(Kind kind, SiteId site, const Describe& describe) {
    add(kind, Severity::error, site, 0, describe);
  }

  // Those that are not suppressed, the gravest first, and otherwise in the order in which they happened.
  std::vector<Finding> finish() const;

  // Called for the first that is neither suppressed nor a warning.
  std::function<void(const Finding&)> on_first_error;

 private:
  struct Entry {
    Kind kind;
    Severity severity;
    SiteId site, other;
    std::string message;
    std::int64_t count = 0;
  };

  void push(Entry entry);
  std::optional<Finding> resolve(const Entry& entry) const;
  std::string with_places(const std::string& message) const;

  const Sites& sites_;
  std::vector<Suppression> suppressions_;
  bool checks_;
  std::vector<Entry> entries_;
  std::map<std::tuple<Kind, SiteId, SiteId>, std::size_t> places_;
};

}  // namespace tegula::ascend
