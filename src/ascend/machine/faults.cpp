#include "ascend/machine/faults.h"

#include <atomic>
#include <csignal>

#include "ascend/machine/core.h"

namespace tegula::ascend {
namespace {

constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGINT};

std::array<struct sigaction, NSIG> previous;
std::atomic<bool> is_interrupted = false;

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
    sigaction(number, &action, nullptr);
    std::raise(number);
  } else if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
}

// Compilers leave a few accesses without a hook, such as that of a struct which is passed straight from memory.
void handle(int number, siginfo_t* info, void* context) {
  Core* core = Core::running();
  if (number == SIGINT) is_interrupted = true;
  if (number == SIGINT || core == nullptr || info->si_code <= 0) return pass_on(number, info, context);
  if (number == SIGSEGV && core->machine().global.move_in(address_of(info->si_addr))) return;

  const Frame frame = frame_of(static_cast<ucontext_t*>(context)->uc_mcontext);
  const SiteId site = core->enter("A fault", &frame);
  if (number == SIGFPE) core->fail(Kind::trap, site, "An integer division overflows.");
  if (number == SIGILL) core->fail(Kind::trap, site, "The program has reached code that must never run.");
  core->fail(Kind::out_of_bounds, site, "An access faults: it is outside the launch's tensors, or writes a read-only one.");
}

}  // namespace

FaultGuard::FaultGuard() {
  is_interrupted = false;
  struct sigaction action{};
  action.sa_sigaction = handle;
  action.sa_flags = SA_SIGINFO;
  for (const int number : kSignals) {
    sigaction(number, nullptr, &previous[number]);
    if (number != SIGINT || is_handled(previous[number])) sigaction(number, &action, nullptr);
  }
}

FaultGuard::~FaultGuard() {
  for (const int number : kSignals) sigaction(number, &previous[number], nullptr);
}

bool FaultGuard::was_interrupted() { return is_interrupted; }

}  // namespace tegula::ascend
