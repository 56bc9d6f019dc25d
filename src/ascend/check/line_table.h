#pragma once

// From return addresses to lines of source, by way of addr2line. Answers are kept. Only a running launch may ask.

#include "ascend/check/sites.h"

namespace tegula::ascend {

// Lets the library that has this code keep its lines if its file is deleted. Any thread may call it.
void keep_lines_of(std::uintptr_t code);

void look_up_lines(std::span<const std::uintptr_t> return_addresses);

// The call's place, and then those of the inlined calls around it. Empty if it is unknown, or was not looked up.
std::vector<Place> lines_of(std::uintptr_t return_address);

}  // namespace tegula::ascend
