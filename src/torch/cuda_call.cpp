#include "torch/cuda_call.h"

#include <dlfcn.h>

#include <stdexcept>

#include "torch/call.h"

namespace tegula::bridge {
namespace {

thread_local CudaCall* current_call = nullptr;

using StreamGetter = AOTITorchError(std::int32_t device, void** stream);

// Found at run time, so that the same libraries build against a torch without CUDA, and load beside one.
StreamGetter* find_stream_getter() {
  void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* getter = library != nullptr ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
  if (getter == nullptr) throw std::runtime_error("tegula: this torch has no CUDA streams");
  return reinterpret_cast<StreamGetter*>(getter);
}

}  // namespace

CudaCall::CudaCall(const Tensor& first) : device_(aoti_torch_device_type_cuda(), first) { current_call = this; }

CudaCall::~CudaCall() { current_call = nullptr; }

CudaCall* CudaCall::current() { return current_call; }

void* CudaCall::stream() const {
  static StreamGetter* const get_stream = find_stream_getter();
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(get_stream(device(), &stream));
  return stream;
}

}  // namespace tegula::bridge
