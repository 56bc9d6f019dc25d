#pragma once

#include "npu/queue.h"
#include "torch/on_device.h"

namespace tegula::bridge {

// While it lives, this thread's operators run on the NPU of `first`. Never run on hardware.
class NpuCall final : private OnDevice, public npu::Queue {
 public:
  explicit NpuCall(const torch::stable::Tensor& first);

  bool can_read_values() const override { return false; }

 private:
  void start(const char* program, std::uint32_t blocks, const void* arguments, std::size_t bytes) override;
  void* take_bytes(Index bytes) override { return OnDevice::take_bytes(bytes); }
  void release_bytes() override {}

  TargetOverride override_{this};
};

}  // namespace tegula::bridge
