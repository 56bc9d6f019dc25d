#pragma once

#include "cuda/queue.h"
#include "torch/on_device.h"

namespace tegula::bridge {

// While it lives, this thread's operators allocate on the GPU of `first`, and launch on PyTorch's current stream there.
class CudaCall final : public cuda::Queue {
 public:
  explicit CudaCall(const torch::stable::Tensor& first);
  ~CudaCall() override;
  CudaCall(const CudaCall&) = delete;
  CudaCall& operator=(const CudaCall&) = delete;

  static CudaCall* current();

  int device() const override { return device_.index(); }
  void* stream() const override;

 private:
  void* take_bytes(Index bytes) override { return device_.take_bytes(bytes); }

  OnDevice device_;
};

}  // namespace tegula::bridge
