#include "npu/elementwise.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/map.h"

namespace tegula::npu {

struct Absolute {
  template <class B>
  AICORE static void apply(const Elementwise& /*arguments*/, B& x, B& /*spare*/, B& /*other_spare*/) {
    abs(x, x);
  }
};

AICORE inline void absolute(const Elementwise& arguments) { map<Absolute>(arguments); }

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, absolute, Elementwise);
