#pragma once

#include "ascend/check/sites.h"

namespace tegula::ascend {

bool is_debugger_attached();

// Stops the debugger at the call that returns to this address, and returns when it continues. `frame` is the frame
// pointer of the function that holds the call, or null if that has returned.
void stop_debugger_at(std::uintptr_t return_address, const Frame* frame);

}  // namespace tegula::ascend
