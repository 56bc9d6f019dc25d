#include "npu/elementwise.h"
#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/map.h"
#include "npu/math.h"

namespace tegula::npu {

struct Activate {
  template <class B>
  AICORE static void apply(const Elementwise& arguments, B& x, B& spare, B& other_spare) {
    npu::apply(arguments.activation, x, spare, other_spare);
  }
};

AICORE inline void activate(const Elementwise& arguments) { map<Activate>(arguments); }

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, activate, Elementwise);
