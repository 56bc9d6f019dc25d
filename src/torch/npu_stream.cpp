#include "torch/npu_stream.h"

#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <stdexcept>

namespace tegula::bridge {

Index count_cube_cores() {
  std::int64_t cores = 0;
  if (aclrtGetDeviceInfo(c10_npu::getCurrentNPUStream().device_index(), ACL_DEV_ATTR_AICORE_CORE_NUM, &cores) != 0) {
    throw std::runtime_error("tegula: the NPU does not say how many cores it has");
  }
  return cores;
}

void enqueue(std::function<void(void*)> launch) {
  // With `true` it would wait for the queue to drain. A launch that passed the queue by could overtake earlier work.
  void* stream = c10_npu::getCurrentNPUStream().stream(false);
  at_npu::native::OpCommand::RunOpApi("tegula", [stream, launch = std::move(launch)] { return launch(stream), 0; });
}

}  // namespace tegula::bridge
