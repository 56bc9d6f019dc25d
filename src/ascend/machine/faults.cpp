#include "ascend/machine/faults.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <utility>

#include "ascend/machine/core.h"

namespace tegula::ascend {
namespace {

// Processes and debuggers ignore it by default.
constexpr int kAlarm = SIGURG;
constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGINT, kAlarm};

std::array<struct sigaction, NSIG> previous;
std::atomic<bool> is_interrupted = false;
std::optional<timer_t> alarm_clock;
Range own_code;
// For SIGSEGV alone, since a core that the alarm pauses keeps its handler's frame.
std::array<std::byte, std::size_t{256} << 10> spare_stack;
stack_t previous_stack;

// It rings again and again, until it finds the program in its own code.
void set_alarm(double seconds) {
  constexpr long kPeriod = 10'000'000;
  const auto first = static_cast<long>(std::min(seconds, 1e9) * 1e9) + kPeriod;
  const itimerspec times{{0, kPeriod}, {first / 1'000'000'000, first % 1'000'000'000}};
  if (alarm_clock) timer_settime(*alarm_clock, 0, &times, nullptr);
}

bool is_handled(const struct sigaction& action) { return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN; }

// As if the instruction that faulted had been a call.
Frame frame_of(const mcontext_t& registers) {
#ifdef __x86_64__
  return {pointer_to<Frame>(registers.gregs[REG_RBP]), static_cast<std::uintptr_t>(registers.gregs[REG_RIP]) + 1};
#else
  return {pointer_to<Frame>(registers.regs[29]), registers.pc + 1};
#endif
}

void pass_on(int number, siginfo_t* info, void* context) {
  const struct sigaction& action = previous[number];
  if (!is_handled(action)) {
    if (number == kAlarm) return;
    sigaction(number, &action, nullptr);
    std::raise(number);
  } else if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
}

// Compilers leave no hook in an empty loop, nor on a few accesses, such as a struct's that is passed straight from
// memory.
void handle(int number, siginfo_t* info, void* context) {
  Core* core = Core::running();
  const Frame frame = frame_of(static_cast<ucontext_t*>(context)->uc_mcontext);
  if (number == kAlarm && info->si_code == SI_TIMER) {
    const auto address = static_cast<Index>(frame.return_address);
    if (core != nullptr && contains(own_code, {address, address})) core->end_turn(core->enter("A loop", &frame));
    return;
  }
  if (number == SIGINT) {
    is_interrupted = true;
    set_alarm(0);
  }
  if (number == SIGINT || number == kAlarm || core == nullptr || info->si_code <= 0)
    return pass_on(number, info, context);
  if (number == SIGSEGV && core->machine().global.move_in(address_of(info->si_addr))) return;
  if (const Index address = address_of(info->si_addr);
      number == SIGSEGV && contains(core->stack(), {address, address + 1}))
    core->fail_for_stack(&frame);

  const SiteId site = core->enter("A fault", &frame);
  if (number == SIGFPE) core->fail(Kind::trap, site, "An integer division overflows.");
  if (number == SIGILL) core->fail(Kind::trap, site, "The program has reached code that must never run.");
  core->fail(Kind::out_of_bounds, site,
             "An access faults: it is outside the launch's tensors, or writes a read-only one.");
}

}  // namespace

FaultGuard::FaultGuard(Range program_code, double seconds) {
  is_interrupted = false;
  own_code = program_code;
  struct sigaction action{};
  action.sa_sigaction = handle;
  const stack_t spare{spare_stack.data(), 0, spare_stack.size()};
  sigaltstack(&spare, &previous_stack);
  for (const int number : kSignals) {
    action.sa_flags = SA_SIGINFO | (number == SIGSEGV ? SA_ONSTACK : 0);
    sigaction(number, nullptr, &previous[number]);
    if (number != SIGINT || is_handled(previous[number])) sigaction(number, &action, nullptr);
  }
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kAlarm;
  event._sigev_un._tid = gettid();
  if (timer_t timer; timer_create(CLOCK_MONOTONIC, &event, &timer) == 0) alarm_clock = timer;
  set_alarm(seconds);
}

FaultGuard::~FaultGuard() {
  if (const auto timer = std::exchange(alarm_clock, std::nullopt)) timer_delete(*timer);
  for (const int number : kSignals) sigaction(number, &previous[number], nullptr);
  sigaltstack(&previous_stack, nullptr);
}

bool FaultGuard::was_interrupted() { return is_interrupted; }

}  // namespace tegula::ascend
