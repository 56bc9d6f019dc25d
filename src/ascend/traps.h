#pragma once

#include <string>

#include "ascend/check/findings.h"
#include "core/api.h"

namespace tegula::ascend {

// Ends the launch with a finding at the call that made this frame. Outside a launch it ends the guarded call, and
// without one of those the process.
[[noreturn]] void stop_program(Kind kind, const Frame* frame, std::string message);
// Whether the process would outlive that.
bool can_stop_program();

}  // namespace tegula::ascend

// Calls a launcher through its Prototype. Returns null, or else why it did not return.
extern "C" TEGULA_API const char* tegula_ascend_guarded_call(void (*call)(void* const*, void*), void* const* arguments,
                                                             void* result);
