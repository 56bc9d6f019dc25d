#pragma once

// The PTO tile instructions, as Tegula's simulator runs them on a CPU.

#include <algorithm>  // Kernels count on the real header to include it.

#include "tegula/ascend/cross_core.h"
#include "tegula/ascend/moves.h"
#include "tegula/ascend/vector.h"

#ifndef AICORE
#define AICORE __aicore__
#endif
#ifndef PTO_INLINE
#define PTO_INLINE inline
#endif
#ifndef PTO_INTERNAL
#define PTO_INTERNAL AICORE inline
#endif

#ifdef __DAV_C310__
#define PTO_NPU_ARCH_A5
#else
#define PTO_NPU_ARCH_A2A3
#endif

namespace pto {

// Where A2/A3 instructions keep scratch data in UB.
inline constexpr int TMP_UB_OFFSET = 184 * 1024, TMP_UB_SIZE = 8 * 1024;

}  // namespace pto
