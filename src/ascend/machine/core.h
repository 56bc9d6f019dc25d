#pragma once

// One core. Its program runs on a fiber and issues commands to its pipes. A pipe carries each out at once, unless it is
// waiting for a flag, and then it keeps them in a queue. So data is right whenever the kernel is, and the clocks judge
// every other schedule that the chip might have taken.

#include <atomic>
#include <variant>

#include "ascend/machine/buffers.h"
#include "ascend/machine/fiber.h"
#include "ascend/machine/machine.h"
#include "ascend/machine/unit_flags.h"
#include "core/function_ref.h"

namespace tegula::ascend {

struct Work {
  Step step;
  bool is_first = true;            // of its instruction
  bool has_inner_barrier = false;  // so the pipe's earlier work has ended when this has
};
struct Barrier {};
struct Raise {
  Counter* flag;
};
struct Signal {
  Route route;
  int id;
};
struct Wait {
  Counter* counter;
  std::optional<Pipe> from;  // absent if it is another core
  int id;
};
using Command = std::variant<Work, Barrier, Raise, Signal, Wait>;

class Core {
 public:
  // The core whose program this thread is in, or null.
  static Core* running() { return running_; }
  // The same, if this address is on that core's stack. The hooks run at each branch and access of a program, where
  // looking up a thread's variable would be most of their cost.
  static Core* with_stack_at(const volatile void* address) {
    const auto depth = static_cast<std::uint64_t>(stack_end_.load(std::memory_order_relaxed) - address_of(address) - 1);
    return depth < Fiber::kStackBytes ? resumed_ : nullptr;
  }

  Core(Machine& machine, BlockBuffers& buffers, CoreId id, FunctionRef<void()> program);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  // For the scheduler.

  // Runs until the core has to wait or has had its turn. False if it could do nothing.
  bool advance();
  bool has_ended() const { return fiber_.has_ended(); }
  void report_deadlock(bool of_flags);
  void report_timeout(double seconds);
  // That of the function which is in the call with this return address, or null.
  const Frame* frame_calling(std::uintptr_t return_address) const;

  // For its program.

  Machine& machine() const { return machine_; }
  CoreId id() const { return id_; }
  Buffers& buffers() const { return *buffers_[id_.seat]; }  // NOLINT(bugprone-unchecked-optional-access)
  Range stack() const { return stack_; }

  // Names a call into the simulator, by the callee's frame. That must stay alive until `leave`.
  SiteId enter(const char* name, const Frame* frame);
  void leave() { frame_ = nullptr; }

  void issue(Pipe pipe, const Command& command, SiteId site);
  void set_flag(Pipe from, Pipe to, int id, SiteId site);
  void wait_flag(Pipe from, Pipe to, int id, SiteId site);
  void drain(SiteId site);
  // See Accessor::reach.
  std::byte* reach(Space space, Range addresses, bool writes, SiteId site, Severity severity);

  // Counts work towards the end of the core's turn, and says whether that has come.
  bool spend(int ticks) { return (ticks_left_ -= ticks) <= 0; }
  void end_turn(SiteId site);
  [[noreturn]] void fail(Kind kind, SiteId site, std::string message);
  [[noreturn]] void fail_for_stack(const Frame* frame);
  [[noreturn]] void stop();

 private:
  struct Issued {
    Command command;
    SiteId site;
    Clock clock;  // what S knew then
    std::uint64_t number;
  };
  struct PipeState {
    Clock clock;
    std::uint32_t steps = 0;
    std::deque<Issued> queue;
  };
  struct Flag {
    Counter counter;
    std::int64_t balance = 0;  // sets less waits, in the order of the program
    SiteId last_set = 0;
  };

  void run(FunctionRef<void()> program);
  void wait_until(FunctionRef<bool()> condition);
  bool work_off_queues();
  bool is_ready(const Command& command) const;
  void perform(Pipe pipe, const Work& work, SiteId site);
  void execute(Pipe pipe, const Command& command, SiteId site);
  Moment next_moment(Pipe pipe, bool is_scalar_read = false);
  Clock ended_work(Pipe pipe) const;
  Trace::EventId note_event(Pipe pipe, SiteId site);

  static thread_local Core* running_;
  // Launches take turns. Only the thread that is on this stack reads `resumed_`.
  static inline std::atomic<Index> stack_end_ = 0;
  static inline Core* resumed_ = nullptr;

  Machine& machine_;
  BlockBuffers& buffers_;
  CoreId id_;
  Fiber fiber_;
  Range stack_ = fiber_.stack();
  const FunctionRef<bool()>* condition_ = nullptr;
  const Frame* frame_ = nullptr;
  SiteId last_site_ = 0;
  int ticks_left_ = 0;

  std::array<PipeState, kPipes> pipes_;
  std::uint64_t queued_ever_ = 0;
  Index queued_now_ = 0;
  std::map<std::tuple<Pipe, Pipe, int>, Flag> flags_;
  UnitFlags unit_flags_;
};

}  // namespace tegula::ascend
