#include "ascend/check/findings.h"

#include <algorithm>
#include <utility>

namespace tegula::ascend {
namespace {

constexpr std::array kKindNames = {"race",          "deadlock",      "flag", "overflow", "alignment",
                                   "uninitialized", "out_of_bounds", "trap", "barrier"};

std::string short_form(const Place& place) {
  if (place.line == 0) return "an unknown line";
  return text(place.file.substr(place.file.rfind('/') + 1), ':', place.line);
}

std::string callers_of(const std::vector<Place>& places) {
  std::string list;
  for (std::size_t place = 1; place < places.size(); ++place)
    list += (place > 1 ? ", from " : "") + short_form(places[place]);
  return list;
}

bool matches(const Suppression& suppression, const Place& place) {
  const bool is_in_file = suppression.file.empty() || ('/' + place.file).ends_with('/' + suppression.file);
  return is_in_file && (suppression.line == 0 || suppression.line == place.line);
}

}  // namespace

const char* name_of(Kind kind) { return kKindNames[static_cast<int>(kind)]; }

std::optional<Kind> kind_named(std::string_view name) {
  const auto* found = std::find(kKindNames.begin(), kKindNames.end(), name);
  return found == kKindNames.end() ? std::nullopt : std::optional(Kind(found - kKindNames.begin()));
}

void Findings::push(Entry entry) {
  entries_.push_back(std::move(entry));
  if (!on_first_error || entries_.back().severity == Severity::warning) return;
  if (const auto finding = resolve(entries_.back())) std::exchange(on_first_error, nullptr)(*finding);
}

std::string Findings::with_places(const std::string& message) const {
  std::istringstream pieces(message);
  std::string result;
  for (std::string piece; std::getline(pieces, piece, '\1');) {
    result += piece;
    if (!std::getline(pieces, piece, '\1')) break;
    const std::vector<Place> places = sites_.places_of(std::stoul(piece));
    result += short_form(places[0]) + (places.size() > 1 ? " (from " + short_form(places[1]) + ")" : "");
  }
  return result;
}

std::optional<Finding> Findings::resolve(const Entry& entry) const {
  const std::vector<Place> places = sites_.places_of(entry.site);
  const std::vector<Place> others = sites_.places_of(entry.other);
  for (const Suppression& suppression : suppressions_) {
    const auto is_named = [&](const Place& place) { return matches(suppression, place); };
    if (suppression.kind == entry.kind && entry.severity != Severity::fatal &&
        (std::any_of(places.begin(), places.end(), is_named) || std::any_of(others.begin(), others.end(), is_named))) {
      return std::nullopt;
    }
  }
  const std::string callers = places.size() > 1 ? " Called from " + callers_of(places) + '.' : "";
  return Finding{entry.kind, entry.severity, places[0], others[0], with_places(entry.message) + callers, entry.count};
}

std::vector<Finding> Findings::finish() const {
  std::vector<SiteId> sites;
  for (const Entry& entry : entries_) sites.insert(sites.end(), {entry.site, entry.other});
  sites_.locate(sites);

  // Instances of a template share their lines. A helper's callers are told apart, but not theirs in turn.
  const auto lines_of = [&](SiteId site) {
    const std::vector<Place> places = sites_.places_of(site);
    const Place& caller = places[places.size() > 1 ? 1 : 0];
    return places[0].line == 0 ? text(site)
                               : text(places[0].file, ':', places[0].line, ':', caller.file, ':', caller.line);
  };
  std::vector<Finding> findings;
  std::map<std::tuple<Kind, Severity, std::string, std::string>, std::size_t> numbers;
  for (const Entry& entry : entries_) {
    const auto found = resolve(entry);
    if (!found) continue;
    const auto [number, is_new] =
        numbers.try_emplace({entry.kind, entry.severity, lines_of(entry.site), lines_of(entry.other)}, findings.size());
    if (is_new) {
      findings.push_back(*found);
    } else {
      findings[number->second].count += found->count;
    }
  }
  std::stable_sort(findings.begin(), findings.end(),
                   [](const auto& a, const auto& b) { return a.severity < b.severity; });
  return findings;
}

}  // namespace tegula::ascend
