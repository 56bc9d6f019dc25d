#include "ascend/machine/hazards.h"

namespace tegula::ascend {
namespace {

CoreId core_of(const Access& access) { return {access.moment.block, seat_of_lane(access.moment.lane)}; }
Pipe pipe_of(const Access& access) { return pipe_of_lane(access.moment.lane); }

// A pipe starts its instructions in order, so it never overwrites what an earlier one has yet to read.
bool needs_barrier(const Chip& chip, const Access& present, const Access& earlier, bool is_small_product) {
  for (const Access* access : {&present, &earlier}) {
    if (access->is_scratch || access->padding != Pad::none) return false;
  }
  if (earlier.mode == Access::Mode::read) return false;
  switch (pipe_of(present)) {
    case Pipe::v: return !chip.is_a5;
    case Pipe::m: return is_small_product;
    case Pipe::mte2:
    case Pipe::mte3: return true;
    default: return false;
  }
}

std::string remedy(const Machine& machine, const Access& present, const Access& earlier) {
  const std::string from = text("PIPE_", name_of(pipe_of(earlier)));
  const std::string to = text("PIPE_", name_of(pipe_of(present)));
  const auto between = [](const std::string& signal, const std::string& wait) {
    return text(signal, " after that and ", wait, " before this would order them.");
  };
  if (core_of(present) == core_of(earlier)) {
    return between(text("set_flag(", from, ", ", to, ", id)"), text("wait_flag(", from, ", ", to, ", id)"));
  }
  if (present.moment.block != earlier.moment.block) {
    return "Only a barrier of all cores, such as SYNCALL or ffts_cross_core_sync in mode 0, orders two blocks.";
  }
  const bool is_across = core_of(present).seat == kCubeSeat || core_of(earlier).seat == kCubeSeat;
  if (is_across && machine.chip.is_a5) {
    return between(text("set_intra_block(", from, ", id)"), text("wait_intra_block(", to, ", id)"));
  }
  return between(text("ffts_cross_core_sync(", from, ", ...) in mode ", is_across ? 2 : 1), "wait_flag_dev(id)");
}

}  // namespace

std::string describe_bytes(Range offsets, std::string_view memory) {
  return text("bytes ", offsets.begin, " to ", offsets.end - 1, " of ", memory);
}

void report_hazard(Machine& machine, const Access& present, const Access& earlier, Range offsets,
                   std::string_view memory, bool is_small_product) {
  const bool is_same_core = core_of(present) == core_of(earlier);
  const auto actor = [&](const Access& access) {
    return text(machine.sites.name_of(access.site), " on ", name_of(pipe_of(access)),
                is_same_core ? "" : " of " + machine.name_of(core_of(access)));
  };
  const auto story = [&] {
    const auto verb = [](const Access& access) {
      return access.is_scratch ? "uses as scratch space" : access.mode == Access::Mode::read ? "reads" : "writes";
    };
    std::string other = actor(earlier);
    if (other.starts_with("A ")) other[0] = 'a';
    return text(actor(present), ' ', verb(present), ' ', describe_bytes(offsets, memory), ", which ", other, ' ',
                verb(earlier), " at ", Findings::at(earlier.site), ". ");
  };
  if (!is_same_core || pipe_of(present) != pipe_of(earlier)) {
    machine.findings.add(Kind::race, Severity::error, present.site, earlier.site,
                         [&] { return story() + remedy(machine, present, earlier); });
  } else if (needs_barrier(machine.chip, present, earlier, is_small_product)) {
    machine.findings.add(Kind::barrier, Severity::warning, present.site, earlier.site, [&] {
      return text(story(), "pipe_barrier(PIPE_", name_of(pipe_of(present)), ") between them would order them.");
    });
  }
}

}  // namespace tegula::ascend
