// Copies an operand into panels, so that each of the cube core's loads reads one run of memory.

#include "npu/elementwise.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/map.h"

namespace tegula::npu {

struct Unchanged {
  template <class B>
  AICORE static void apply(const Elementwise& /*arguments*/, B& /*x*/, B& /*spare*/, B& /*other_spare*/) {}
};

AICORE inline void repack(const Elementwise& arguments) { map<Unchanged>(arguments); }

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, repack, Elementwise);
