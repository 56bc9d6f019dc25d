#pragma once

// Declares the little of torch_npu that src/torch uses, so that the linter can read that without it.

#include <cstdint>

inline constexpr int ACL_DEV_ATTR_AICORE_CORE_NUM = 0;
int aclrtGetDeviceInfo(std::uint32_t device, int attribute, std::int64_t* value);

namespace c10_npu {

struct NPUStream {
  std::int8_t device_index() const;
  void* stream(bool drains_queue) const;
};

NPUStream getCurrentNPUStream();

}  // namespace c10_npu
