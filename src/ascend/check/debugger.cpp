#include "ascend/check/debugger.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <utility>

namespace tegula::ascend {
namespace {

#ifdef __x86_64__

// A trap in here would show the simulator's frames. So the call in the user's code becomes a trap and a jump back, for
// a moment, and runs with its own frame pointer. That is all that a debugger needs of code built without optimisation.
bool trap_in_place(std::uintptr_t return_address, const Frame* frame) {
  constexpr std::array<std::uint8_t, 5> kTrapAndReturn = {0xcc, 0x41, 0xff, 0xe3, 0x90};  // int3; jmp *%r11; nop
  const std::uintptr_t call = return_address - kTrapAndReturn.size();
  const std::uintptr_t page = call & -static_cast<std::uintptr_t>(getpagesize());
  // NOLINTBEGIN(performance-no-int-to-ptr)
  const auto protect = [&](int rights) {
    return mprotect(reinterpret_cast<void*>(page), return_address - page, PROT_READ | PROT_EXEC | rights) == 0;
  };
  auto* code = reinterpret_cast<std::array<std::uint8_t, 5>*>(call);
  // NOLINTEND(performance-no-int-to-ptr)
  if (return_address == 0 || !protect(PROT_WRITE)) return false;
  const auto original = std::exchange(*code, kTrapAndReturn);
  asm volatile(
      "mov %%rbp, %%r10; mov %0, %%rbp; lea 1f(%%rip), %%r11; jmp *%1;"
      "1: mov %%r10, %%rbp"
      :
      : "a"(frame != nullptr ? frame : __builtin_frame_address(0)), "d"(code)
      : "r10", "r11", "memory");
  *code = original;
  return protect(0);
}

#else

bool trap_in_place(std::uintptr_t /*return_address*/, const Frame* /*frame*/) { return false; }

#endif

}  // namespace

bool is_debugger_attached() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "TracerPid:") return status >> word && word != "0";
  }
  return false;
}

void stop_debugger_at(std::uintptr_t return_address, const Frame* frame) {
  if (!trap_in_place(return_address, frame)) std::raise(SIGTRAP);
}

}  // namespace tegula::ascend
