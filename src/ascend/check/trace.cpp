#include "ascend/check/trace.h"

#include <iomanip>
#include <map>
#include <set>

#include "ascend/text.h"

namespace tegula::ascend {
namespace {

std::string escaped(const std::string& raw) {
  std::string result;
  for (const char letter : raw) {
    const bool is_plain = letter != '"' && letter != '\\' && static_cast<unsigned char>(letter) >= ' ';
    result += is_plain ? std::string(1, letter) : text("\\u", std::hex, std::setw(4), std::setfill('0'), int{letter});
  }
  return result;
}

// Perfetto keeps the number 0 for itself, and wants no two threads with one number.
std::string track_of(std::uint32_t block, int lane) {
  const Index core = Index{block} * kSeats + seat_of_lane(lane) + 1;
  return text(R"("pid":)", core * kLanesPerCore, R"(,"tid":)",
              core * kLanesPerCore + 1 + number_of(pipe_of_lane(lane)));
}

}  // namespace

std::string Trace::json(const Sites& sites) const {
  std::set<SiteId> used;
  std::set<std::pair<std::uint32_t, int>> tracks;
  for (const Event& event : events_) {
    used.insert(event.site);
    tracks.emplace(event.block, event.lane);
  }
  sites.locate(std::vector(used.begin(), used.end()));
  std::map<SiteId, std::string> descriptions;
  for (const SiteId site : used) {
    const Place place = sites.places_of(site)[0];
    descriptions[site] = text(R"("name":")", sites.name_of(site), R"(","args":{"file":")", escaped(place.file),
                              R"(","line":)", place.line, '}');
  }

  std::string json;
  const auto add = [&](const auto&... fields) { json += text(json.empty() ? "\n{" : ",\n{", fields..., '}'); };
  for (const auto& [block, lane] : tracks) {
    const int seat = seat_of_lane(lane);
    add(R"("ph":"M","name":"process_name",)", track_of(block, lane), R"(,"args":{"name":"block )", block,
        seat == kCubeSeat ? " cube" : text(" vector ", seat - 1), "\"}");
    add(R"("ph":"M","name":"thread_name",)", track_of(block, lane), R"(,"args":{"name":")", name_of(pipe_of_lane(lane)),
        "\"}");
  }
  const auto where = [&](const Event& event) {
    return text(track_of(event.block, event.lane), R"(,"ts":)", Index{2} * event.depth);
  };
  for (const Event& event : events_) add(R"("ph":"X","dur":1,)", where(event), ',', descriptions[event.site]);
  for (std::size_t number = 0; number < edges_.size(); ++number) {
    add(R"("ph":"s","cat":"flag","name":"flag","id":)", number + 1, ',', where(events_[edges_[number].first]));
    add(R"("ph":"f","bp":"e","cat":"flag","name":"flag","id":)", number + 1, ',',
        where(events_[edges_[number].second]));
  }
  return R"({"otherData":{"times":"They give the order alone."},"traceEvents":[)" + json + "\n]}\n";
}

}  // namespace tegula::ascend
