#include "ascend/traps.h"

#include <csetjmp>
#include <cstdio>

#include "ascend/machine/core.h"

namespace tegula::ascend {
namespace {

thread_local std::jmp_buf* guard = nullptr;
thread_local std::string reason;

}  // namespace

void stop_program(Kind kind, const Frame* frame, std::string message) {
  if (Core* core = Core::running()) core->fail(kind, core->enter("A trap", frame), std::move(message));
  reason = std::move(message);
  // An exception could not pass the callers of `abort`, which the compiler takes to throw nothing.
  if (guard != nullptr) std::longjmp(*guard, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  std::fprintf(stderr, "tegula: %s\n", reason.c_str());
  std::abort();
}

bool can_stop_program() { return Core::running() != nullptr || guard != nullptr; }

void trap(const char* reason) { stop_program(Kind::trap, TEGULA_THIS_FRAME, text(reason, '.')); }

}  // namespace tegula::ascend

const char* tegula_ascend_guarded_call(void (*call)(void* const*, void*), void* const* arguments, void* result) {
  using namespace tegula::ascend;
  std::jmp_buf here;
  guard = &here;
  reason.clear();
  try {
    if (setjmp(here) == 0) call(arguments, result);  // NOLINT(modernize-avoid-setjmp-longjmp)
  } catch (const std::exception& error) {
    reason = text("An exception left the launcher: ", error.what(), '.');
  } catch (...) {
    reason = "An exception left the launcher.";
  }
  guard = nullptr;
  return reason.empty() ? nullptr : reason.c_str();
}
