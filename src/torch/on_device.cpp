#include "torch/on_device.h"

#include "torch/call.h"

namespace tegula::bridge {
namespace {

thread_local const OnDevice* current_device = nullptr;

}  // namespace

OnDevice::OnDevice(std::int32_t type, const Tensor& first) : type_(type) {
  std::int32_t own_type = -1;
  if (first.defined()) TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(first.get(), &own_type));
  if (own_type == type) guard_.emplace(index_ = first.get_device_index());
  current_device = this;
}

OnDevice::~OnDevice() { current_device = nullptr; }

const OnDevice* OnDevice::current() { return current_device; }

void* OnDevice::take_bytes(Index bytes) {
  return scratch_.emplace_front(Call::empty({ceil_div(bytes, size_of(DType::f32))}, DType::f32)).mutable_data_ptr();
}

}  // namespace tegula::bridge
