#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/tensor.h>

#include <forward_list>
#include <optional>

#include "cuda/queue.h"

namespace tegula::bridge {

// While it lives, this thread's operators allocate on the GPU of `first`, and launch on PyTorch's current stream there.
class CudaCall final : public cuda::Queue {
 public:
  explicit CudaCall(const torch::stable::Tensor& first);
  ~CudaCall() override;
  CudaCall(const CudaCall&) = delete;
  CudaCall& operator=(const CudaCall&) = delete;

  static CudaCall* current();

  int device() const override { return device_; }
  void* stream() const override;

 private:
  void* take_bytes(Index bytes) override;

  int device_ = 0;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::forward_list<torch::stable::Tensor> scratch_;
};

}  // namespace tegula::bridge
