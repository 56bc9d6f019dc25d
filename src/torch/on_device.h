#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/tensor.h>

#include <forward_list>
#include <optional>

#include "core/index.h"

namespace tegula::bridge {

// While it lives, this thread's operators allocate on the device of `first`, which is made PyTorch's current one.
class OnDevice {
 public:
  // If `first` is not on a device of this type then a later argument is, and the checks will refuse the mix.
  OnDevice(std::int32_t type, const torch::stable::Tensor& first);
  ~OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  static const OnDevice* current();

  std::int32_t type() const { return type_; }
  std::int32_t index() const { return index_; }

  // PyTorch's allocator reuses memory only behind the work already on the stream, so it may be freed as the call ends.
  void* take_bytes(Index bytes);

 private:
  std::int32_t type_;
  std::int32_t index_ = 0;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::forward_list<torch::stable::Tensor> scratch_;
};

}  // namespace tegula::bridge
