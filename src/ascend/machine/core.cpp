#include "ascend/machine/core.h"

#include <utility>

#include "ascend/machine/accessor.h"

extern "C" {
std::int64_t block_idx = 0;
std::int64_t block_num = 0;
std::int64_t tegula_ascend_subblock_id = 0;
std::int64_t tegula_ascend_subblock_count = 0;
}

namespace tegula::ascend {
namespace {

// A tick is a branch of the program. Counting them, and not time, keeps the schedule the same from run to run.
constexpr int kTicksInATurn = 1 << 15;
// A chip's queues are shorter, so this stalls no kernel that runs there.
constexpr std::size_t kLongestQueue = 1024;

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

std::string flag_arguments(Pipe from, Pipe to, int id) {
  return text("(PIPE_", name_of(from), ", PIPE_", name_of(to), ", EVENT_ID", id, ')');
}

}  // namespace

thread_local Core* Core::running_ = nullptr;

Core::Core(Machine& machine, BlockBuffers& buffers, CoreId id, FunctionRef<void()> program)
    : machine_(machine), buffers_(buffers), id_(id), fiber_([this, program] { run(program); }) {
  buffers[id.seat].emplace();
}

void Core::run(FunctionRef<void()> program) {
  std::optional<std::string> failure;
  try {
    program();
  } catch (const std::exception& error) {
    failure = error.what();
  } catch (...) {
    failure = "it has an unknown type";
  }
  if (failure) return machine_.fail(Kind::trap, last_site_, "An exception left the kernel: " + *failure + '.');

  wait_until([&] { return queued_now_ == 0; });
  for (const auto& [key, flag] : flags_) {
    if (flag.counter.tokens.is_empty()) continue;
    machine_.findings.error(Kind::flag, flag.last_set, [arguments = std::apply(flag_arguments, key)] {
      return text("set_flag", arguments, " is still raised when the kernel ends, which can upset the next one.");
    });
  }
}

bool Core::advance() {
  const bool has_worked = work_off_queues();
  if (has_ended() || machine_.is_stopped || (condition_ != nullptr && !(*condition_)())) return has_worked;
  const bool has_twin = machine_.kind == KernelKind::mixed && id_.seat != kCubeSeat;
  block_idx = id_.block;
  block_num = machine_.blocks;
  tegula_ascend_subblock_id = has_twin ? id_.seat - 1 : 0;
  tegula_ascend_subblock_count = has_twin ? 2 : 1;
  ticks_left_ = kTicksInATurn;
  running_ = resumed_ = this;
  stack_end_.store(stack_.end, std::memory_order_relaxed);
  fiber_.resume();
  stack_end_.store(0, std::memory_order_relaxed);
  running_ = nullptr;
  return true;
}

void Core::wait_until(FunctionRef<bool()> condition) {
  condition_ = &condition;
  while (!condition()) fiber_.pause();
  condition_ = nullptr;
}

void Core::end_turn(SiteId site) {
  last_site_ = site;
  fiber_.pause();
}

void Core::fail(Kind kind, SiteId site, std::string message) {
  // The fiber is never unwound, so the message has to go first.
  machine_.fail(kind, site, std::exchange(message, {}));
  stop();
}

void Core::fail_for_stack(const Frame* frame) {
  fail(Kind::overflow, enter("A trap", frame), "The program's stack has grown past 1 MiB.");
}

void Core::stop() {
  machine_.is_stopped = true;
  while (true) fiber_.pause();
}

SiteId Core::enter(const char* name, const Frame* frame) {
  frame_ = frame;
  return last_site_ = machine_.sites.capture(name, frame, stack_);
}

const Frame* Core::frame_calling(std::uintptr_t return_address) const {
  for (const Frame* frame = frame_; frame != nullptr; frame = frame->caller_within(stack_)) {
    if (frame->return_address == return_address) return frame->caller;
  }
  return nullptr;
}

void Core::issue(Pipe pipe, const Command& command, SiteId site) {
  machine_.lookahead.advance();
  PipeState& state = pipes_[number_of(pipe)];
  const Clock& known = pipes_[number_of(Pipe::s)].clock;
  if (state.queue.empty() && is_ready(command)) {
    state.clock.join(known);
    execute(pipe, command, site);
    if (queued_now_ > 0) work_off_queues();
    return;
  }
  state.queue.push_back({command, site, known, queued_ever_++});
  ++queued_now_;
  wait_until([&] { return state.queue.size() < (pipe == Pipe::s ? 1 : kLongestQueue); });
}

bool Core::work_off_queues() {
  const Index at_first = queued_now_;
  for (Index before = -1; queued_now_ > 0 && before != queued_now_;) {
    before = queued_now_;
    for (int number = 0; number < kPipes; ++number) {
      PipeState& state = pipes_[number];
      for (; !state.queue.empty() && is_ready(state.queue.front().command); --queued_now_) {
        const Issued& next = state.queue.front();
        state.clock.join(next.clock);
        execute(Pipe(number), next.command, next.site);
        state.queue.pop_front();
      }
    }
  }
  return queued_now_ < at_first;
}

bool Core::is_ready(const Command& command) const {
  if (const auto* wait = std::get_if<Wait>(&command)) return !wait->counter->tokens.is_empty();
  const auto* work = std::get_if<Work>(&command);
  return work == nullptr || work->step.phase == Phase::none || unit_flags_.let_pass(work->step);
}

Moment Core::next_moment(Pipe pipe, bool is_scalar_read) {
  PipeState& state = pipes_[number_of(pipe)];
  const std::uint32_t lane = is_scalar_read ? scalar_read_lane(id_.seat) : lane_of(id_.seat, pipe);
  return {id_.block, lane, is_scalar_read ? ++state.clock.own[lane] : ++state.steps};
}

Clock Core::ended_work(Pipe pipe) const {
  Clock clock = pipes_[number_of(pipe)].clock;
  clock.own[lane_of(id_.seat, pipe)] = pipes_[number_of(pipe)].steps;
  return clock;
}

Trace::EventId Core::note_event(Pipe pipe, SiteId site) {
  if (!machine_.trace) return 0;
  return machine_.trace->add(id_.block, lane_of(id_.seat, pipe), ++pipes_[number_of(pipe)].clock.depth, site);
}

void Core::perform(Pipe pipe, const Work& work, SiteId site) {
  Clock& clock = pipes_[number_of(pipe)].clock;
  if (work.step.phase != Phase::none) unit_flags_.inform(clock, work.step);
  if (work.is_first) note_event(pipe, site);
  const Moment now = next_moment(pipe);
  Accessor(machine_, buffers_, now, clock, site).perform(work.step);
  if (work.has_inner_barrier) clock.own[now.lane] = now.step - 1;
  // A product has ended when its result can leave. A store has only read L0C by then, and may still be writing.
  if (work.step.phase == Phase::final) unit_flags_.hand_over(work.step, pipe == Pipe::m ? ended_work(pipe) : clock);
}

void Core::execute(Pipe pipe, const Command& command, SiteId site) {
  Clock& clock = pipes_[number_of(pipe)].clock;
  const auto token = [&] {
    const Trace::EventId event = note_event(pipe, site);
    return Token{ended_work(pipe), site, event};
  };
  std::visit(Overloaded{
                 [&](const Work& work) { perform(pipe, work, site); },
                 [&](Barrier) { clock = token().clock; },
                 [&](Raise raise) { raise.flag->give(token()); },
                 [&](Signal signal) { machine_.signals.send(id_, signal.route, signal.id, token()); },
                 [&](Wait wait) {
                   const Token taken = wait.counter->take(next_moment(pipe, pipe == Pipe::s));
                   clock.join(taken.clock);
                   if (machine_.trace) machine_.trace->link(taken.event, note_event(pipe, site));
                 },
             },
             command);
}

void Core::set_flag(Pipe from, Pipe to, int id, SiteId site) {
  Flag& flag = flags_[{from, to, id}];
  if (++flag.balance > 1) {
    machine_.findings.add(Kind::flag, Severity::error, site, flag.last_set, [&] {
      return text("The flag ", flag_arguments(from, to, id), " is raised twice, by ", machine_.sites.name_of(site),
                  " here and by ", machine_.sites.name_of(flag.last_set), " at ", Findings::at(flag.last_set),
                  ", with no wait_flag between.");
    });
  }
  flag.last_set = site;
  issue(from, Raise{&flag.counter}, site);
}

void Core::wait_flag(Pipe from, Pipe to, int id, SiteId site) {
  Flag& flag = flags_[{from, to, id}];
  --flag.balance;
  issue(to, Wait{&flag.counter, from, id}, site);
}

void Core::drain(SiteId site) {
  wait_until([&] { return queued_now_ == 0; });
  for (int number = 0; number < kPipes; ++number) pipes_[number_of(Pipe::s)].clock.join(ended_work(Pipe(number)));
  note_event(Pipe::s, site);
}

std::byte* Core::reach(Space space, Range addresses, bool writes, SiteId site, Severity severity) {
  ++machine_.instructions[number_of(Pipe::s)];
  note_event(Pipe::s, site);
  const Moment now = next_moment(Pipe::s, !writes);
  return Accessor(machine_, buffers_, now, pipes_[number_of(Pipe::s)].clock, site)
      .reach(space, addresses, writes, severity);
}

// The oldest command that is stuck is the cause of the others, or one link of their cycle.
void Core::report_deadlock(bool of_flags) {
  const Issued* oldest = nullptr;
  Pipe pipe = Pipe::s;
  for (int number = 0; number < kPipes; ++number) {
    const auto& queue = pipes_[number].queue;
    if (queue.empty() || (oldest != nullptr && oldest->number < queue.front().number)) continue;
    oldest = &queue.front();
    pipe = Pipe(number);
  }
  if (oldest == nullptr) return;
  const auto* wait = std::get_if<Wait>(&oldest->command);
  if (of_flags != (wait == nullptr || wait->from.has_value())) return;

  std::string message = text(machine_.sites.name_of(oldest->site), " on ", name_of(pipe), " of ", machine_.name_of(id_),
                             " waits for ever for ");
  if (wait == nullptr) {
    message += pipe == Pipe::m ? "a store with STPhase::Final to free L0C." : "a product with AccPhase::Final.";
  } else if (wait->from) {
    message += text("set_flag", flag_arguments(*wait->from, pipe, wait->id), '.');
  } else {
    message += text("cross-core flag ", wait->id, '.');
    if (machine_.blocks > machine_.blocks_at_once()) {
      message += text(" Only ", machine_.blocks_at_once(), " of the ", machine_.blocks,
                      " blocks run at once, so a barrier of all cores cannot end.");
    }
  }
  machine_.fail(Kind::deadlock, oldest->site, message);
}

void Core::report_timeout(double seconds) {
  if (has_ended() || condition_ != nullptr) return;
  machine_.fail(
      Kind::deadlock, last_site_,
      text("The launch has run for its ", seconds, " seconds, and ", machine_.name_of(id_), " is still here."));
}

}  // namespace tegula::ascend
