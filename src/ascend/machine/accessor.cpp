#include "ascend/machine/accessor.h"

#include "ascend/compute/grid.h"
#include "ascend/machine/hazards.h"

namespace tegula::ascend {
namespace {

template <class AnyStep>
auto& operand(AnyStep& step, int place) {
  return place == 0 ? step.to : step.from[place - 1];
}

View shifted(View view, Index bytes) {
  view.address += bytes;
  return view;
}

Range shifted(Range range, Index bytes) { return {range.begin + bytes, range.end + bytes}; }

Step window_of(Step step, Index row, Index col, Index height, Index width) {
  for (int place = 0; place <= step.source_count; ++place) {
    operand(step, place) = operand(step, place).window(row, col, height, width);
  }
  return step;
}

// The cube unit may start the next product before so small a one has landed.
bool is_small_product(const Step& step) {
  return step.kind == Step::Kind::multiply &&
         step.to.rows.size / kFractalRows * (step.to.cols.size / kFractalRows) < 10;
}

}  // namespace

Accessor::Target Accessor::target_of(const View& view, bool writes) {
  if (view.space == Space::constant) return {{INT64_MIN, INT64_MAX}};
  if (is_on_chip(view.space)) {
    const int seat = view.seat < 0 ? seat_of_lane(access_.moment.lane) : view.seat;
    std::optional<Buffers>& seated = buffers_[seat];
    if (!seated || (view.space == Space::ub) == (seat == kCubeSeat)) return {.name = name_of(view.space)};
    Buffers& buffers = *seated;
    const Range limits{0, machine_.chip.capacity[number_of(view.space)]};
    return {limits, buffers.start_of(view.space), 0, &buffers.shadow_of(view.space), &buffers, name_of(view.space)};
  }
  const auto [region, origin] = machine_.global.find(view.address);
  if (region == nullptr || (writes && region->use == Region::Use::constants)) return {};
  Shadow* shadow = region->use == Region::Use::buffer ? &machine_.global_shadow : nullptr;
  const Range limits{origin, origin + region->real.size()};
  return {limits, region->home() - origin, region->real.begin - origin, shadow, nullptr, region->name};
}

void Accessor::report_outside(const View& view, const Target& target, bool writes, Severity severity) {
  const Kind kind = is_on_chip(view.space) ? Kind::overflow : Kind::out_of_bounds;
  machine_.findings.add(kind, severity, access_.site, 0, [&] {
    const std::string start = text(name(), writes ? " writes " : " reads ");
    if (is_on_chip(view.space) && target.buffers == nullptr)
      return text(start, target.name, ", which it cannot reach from here.");
    if (target.name.empty())
      return text(start, "address 0x", std::hex, view.address, ", which is in none of the launch's tensors.");
    return text(start, describe_bytes(shifted(view.bounds(), -target.limits.begin), target.name), ", which has ",
                target.limits.size(), '.');
  });
}

void Accessor::perform(const Step& step) {
  if (step.kind != Step::Kind::gather) return perform_bounded(step);
  Step narrowed = step;
  narrow_table(narrowed);
  perform_bounded(narrowed);
}

void Accessor::perform_bounded(const Step& step) {
  Targets targets;
  bool is_within = true;
  for (int place = 0; place <= step.source_count; ++place) {
    const View& view = operand(step, place);
    targets.memories[place] = target_of(view, place == 0);
    targets.bounds[place] = view.space == Space::constant ? Range{} : view.bounds();
    if (contains(targets.memories[place].limits, targets.bounds[place])) continue;
    report_outside(view, targets.memories[place], place == 0, Severity::error);
    is_within = false;
  }
  is_within ? perform_whole(step, targets) : perform_within(step, targets);
}

// A kernel that reads past a tensor on purpose still needs the part within it. So the step is halved until each piece
// is all in or all out.
void Accessor::perform_within(const Step& step, Targets targets) {
  int lost = -1;
  bool is_whole = true;
  const Index rows = step.to.rows.size;
  const Index cols = step.to.cols.size;
  const bool can_split = step.kind == Step::Kind::map && rows * cols > 1;
  for (int place = step.source_count; place >= 0; --place) {
    if (operand(step, place).space == Space::constant) continue;
    const Range bounds = targets.bounds[place] = operand(step, place).bounds();
    if (contains(targets.memories[place].limits, bounds)) continue;
    is_whole = false;
    if (!can_split || !overlap(targets.memories[place].limits, bounds)) lost = place;
  }
  if (is_whole) return perform_whole(step, targets);
  if (lost == 0 || (lost > 0 && !is_on_chip(step.to.space))) return;
  if (lost > 0) {
    // What lies beyond a tensor is undefined. An overflow is simply wrong, and zeros keep it to one finding.
    const std::int64_t zero = 0;
    targets.memories[1] = {{INT64_MIN, INT64_MAX}};
    return perform_within(operand(step, lost).space == Space::global
                              ? Step(Step::Kind::clobber, Op::copy, step.to, {})
                              : Step::copy(step.to, View::constant(step.to.type, &zero, rows, cols)),
                          targets);
  }
  const Index height = ceil_div(rows, 2);
  const Index width = rows > 1 ? cols : cols / 2;
  perform_within(window_of(step, 0, 0, height, width), targets);
  perform_within(
      rows > 1 ? window_of(step, height, 0, rows - height, cols) : window_of(step, 0, width, 1, cols - width), targets);
}

void Accessor::perform_whole(const Step& step, const Targets& targets) {
  Step values = step;
  for (int place = 0; place <= step.source_count; ++place) {
    const View& view = operand(step, place);
    const Target& target = targets.memories[place];
    operand(values, place).address =
        view.space == Space::constant ? address_of(&view.address) : view.address + target.to_home;
    if (view.space == Space::global) {
      (place == 0 ? machine_.bytes_stored : machine_.bytes_loaded) +=
          view.rows.size * view.cols.size * size_of(view.type);
      machine_.lookahead.note_transfer(access_.site, operand(values, place));
    }
    if (target.buffers == nullptr) continue;
    target.buffers->use(view.space, targets.bounds[place].end);
    Index& peak = machine_.peak_bytes[number_of(view.space)];
    if (step.kind != Step::Kind::clobber) peak = std::max(peak, targets.bounds[place].end);
  }

  if (machine_.checks) {
    access_.has_unit_flag = step.phase != Phase::none;
    access_.is_scratch = step.kind == Step::Kind::clobber;
    access_.padding = step.padding;
    Step marks = values;
    for (int place = step.source_count; place >= 0; --place) {
      const auto mode = place > 0 ? Access::Mode::read : step.is_atomic ? Access::Mode::atomic : Access::Mode::write;
      record(operand(step, place), targets.memories[place], mode, is_small_product(step));
      if (is_on_chip(operand(step, place).space)) operand(marks, place).address += Buffers::kToMarks;
    }
    const Mark escaped = machine_.marks.follow(marks, values, access_.site);
    if (escaped != kDefined) report_undefined(escaped, step.from[0].space, std::string(targets.memories[0].name));
  }
  compute(values);
}

// Only the part of the table between the least and the greatest index counts as read.
void Accessor::narrow_table(Step& gather) {
  const Target target = target_of(gather.from[1], false);
  if (!contains(target.limits, gather.from[1].bounds())) return;
  Scratch scratch;
  const auto indices = read<std::int64_t>(scratch, shifted(gather.from[1], target.to_home));
  const Index size = gather.from[0].cols.size;
  Range used{size - 1, 1};
  for (Index row = 0; row < indices.rows; ++row) {
    for (Index col = 0; col < indices.cols; ++col) {
      const Index index = indices[row][col];
      if (index >= 0 && index < size) {
        used = {std::min(used.begin, index), std::max(used.end, index + 1)};
        continue;
      }
      const View own_marks = shifted(gather.from[1].window(row, col, 1, 1), target.to_home + Buffers::kToMarks);
      if (machine_.checks && Marks::first_in(own_marks) != kDefined) continue;
      machine_.findings.error(Kind::overflow, access_.site, [&] {
        return text(name(), " has the index ", index, " for a tile of ", size, " elements.");
      });
    }
  }
  gather.parameter = used.begin;
  gather.from[0] = gather.from[0].window(0, used.begin, 1, std::max<Index>(used.size(), 1));
}

void Accessor::record(const View& view, const Target& target, Access::Mode mode, bool is_small_product) {
  if (target.shadow == nullptr) return;
  Access access = access_;
  access.mode = mode;
  access.has_unit_flag = access.has_unit_flag && view.space == Space::l0c;
  target.shadow->begin(access, clock_);
  for_each_run(view, [&](Range run) { target.shadow->touch(shifted(run, target.to_key)); });
  for (const Conflict& conflict : target.shadow->end()) {
    const Range offsets = shifted(conflict.bytes, -target.to_key - target.limits.begin);
    report_hazard(machine_, access, conflict.earlier, offsets, target.name, is_small_product);
  }
}

void Accessor::report_undefined(Mark mark, Space from, const std::string& destination) {
  const Origin origin = machine_.marks.origin_of(mark);
  machine_.findings.add(Kind::uninitialized, Severity::error, access_.site, origin.site, [&] {
    const std::string start = text(name(), " lets undefined data from ", name_of(from), " reach ", destination, ": ");
    if (origin.site == 0) return start + (mark == kNeverWritten ? "nothing has written it." : "its source is unknown.");
    const std::string source = text(machine_.sites.name_of(origin.site), " at ", Findings::at(origin.site));
    return start + source + (origin.is_scratch ? " left it undefined." : " read bytes that nothing had written.");
  });
}

std::byte* Accessor::reach(Space space, Range addresses, bool writes, Severity severity) {
  const View view = View::dense(space, Type::u8, addresses.begin, 1, addresses.size());
  const Target target = target_of(view, writes);
  if (addresses.end < addresses.begin || !contains(target.limits, addresses)) {
    report_outside(view, target, writes, severity);
    return nullptr;
  }
  std::byte* bytes = pointer_to(addresses.begin + target.to_home);
  if (machine_.checks) record(view, target, writes ? Access::Mode::write : Access::Mode::read, false);
  if (target.buffers == nullptr) return bytes;

  target.buffers->use(space, addresses.end);
  machine_.peak_bytes[number_of(space)] = std::max(machine_.peak_bytes[number_of(space)], addresses.end);
  const std::span marks(reinterpret_cast<Mark*>(bytes + Buffers::kToMarks), addresses.size());
  if (writes) std::fill(marks.begin(), marks.end(), kDefined);
  const Mark mark = machine_.checks ? Marks::first_in(marks) : kDefined;
  if (mark != kDefined) report_undefined(mark, space, "a scalar");
  return bytes;
}

}  // namespace tegula::ascend
