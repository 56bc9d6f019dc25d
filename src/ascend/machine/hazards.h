#pragma once

// Judges two accesses that nothing orders, and words the finding.

#include "ascend/machine/machine.h"

namespace tegula::ascend {

// "bytes 0 to 31 of UB"
std::string describe_bytes(Range offsets, std::string_view memory);

// `offsets` are the conflict's bytes within the memory of that name. `is_small_product` is about the present access.
void report_hazard(Machine& machine, const Access& present, const Access& earlier, Range offsets,
                   std::string_view memory, bool is_small_product);

}  // namespace tegula::ascend
